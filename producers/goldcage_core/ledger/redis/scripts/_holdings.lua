-- Counts the bytes that each tenant holds, in Redis and in the store.
--
--   holds:TENANT   a hash of the PARTS below
--   holders        tenants, by what they store
--   charges        JSON for each thing that is counted and is no job: an upload, an image, a named
--                  batch, an ended session, content on its way in, or the room of a running attempt.
--                  It has a `tenant`, some of the PARTS, and `left`, the room in Redis that it has
--                  yet to fill
--   charge-ends    those, by when each lapses
--   reserved       the sum of their `left`
--   store-room     a hash: the `capacity` and `free` bytes of a store that has an end
--
-- A job counts for its record's `bytes` and `store_bytes`. One that has none came from a release
-- that does not count, and which would not take it off the count either.

local PARTS = {
  "jobs", "jobs_store",   -- What its jobs hold in Redis, and in the store.
  "redis", "store",       -- What its other charges do.
  "arriving",             -- The part of `redis` that is not written yet.
  "moving",               -- The part of `redis` and `store` that is the state of a moving session.
  "reserved", "promised", -- What its running jobs may come to write to each.
}
local IS_STORED = {
  jobs = true, jobs_store = true, redis = true, store = true,
  arriving = false, moving = false, reserved = false, promised = false,
}
local JOB_KEYS = { "", ":in", ":out", ":log" }
-- What Redis spends on an entry of an index.
local ENTRY = 150
-- How long content on its way in is waited for after its last piece.
local STAGED_FOR = 900 * 1000

-- The run's one table of a tenant's PARTS, which follows its changes.
local function parts_held(name)
  if memo[name] then return memo[name] end
  local values, parts = call_on("HMGET", name, unpack(PARTS)), {}
  for at, part in ipairs(PARTS) do parts[part] = tonumber(values[at]) or 0 end
  return note(name, parts)
end

-- What a tenant holds now. It must be asked for again after any change.
local function holding(tenant)
  local found = parts_held(key("holds", tenant))
  found.in_redis, found.in_store = found.jobs + found.redis, found.jobs_store + found.store
  found.toward_limit = found.in_redis + found.in_store - found.moving
  return found
end

local function add_holding(tenant, amounts, sign)
  local name, stored = key("holds", tenant), 0
  local held = memo[name]
  for part, amount in pairs(amounts) do
    if IS_STORED[part] ~= nil and amount ~= 0 then
      local change = sign * amount
      if IS_STORED[part] then stored = stored + change end
      -- No part goes below nothing, whatever an earlier release has removed uncounted.
      if change < 0 then
        held = held or parts_held(name)
        change = math.max(change, -held[part])
      end
      if held then held[part] = held[part] + change end
      increase("HINCRBY", name, part, change)
    end
  end
  if stored ~= 0 then increase("ZINCRBY", key("holders"), tenant, stored) end
end

-- Sets what a job counts for. The caller saves it.
local function count_job(job, bytes, store_bytes)
  if not job.bytes then return end
  local before = job.store_bytes or 0
  store_bytes = store_bytes or before
  add_holding(job.tenant, { jobs = bytes - job.bytes, jobs_store = store_bytes - before }, 1)
  job.bytes, job.store_bytes = bytes, store_bytes > 0 and store_bytes or nil
end

-- A tenant with no job holds nothing for jobs, whatever an earlier release has removed uncounted.
local function uncount_job(job)
  count_job(job, 0, 0)
  if call("EXISTS", key("index", "tenant", job.tenant)) == 1 then return end
  local rest = holding(job.tenant)
  add_holding(job.tenant, { jobs = rest.jobs, jobs_store = rest.jobs_store }, -1)
end

-- What a job's own keys cost Redis, or nil if its ACL will not say.
local function bytes_held(id)
  local name, total = key("job", id), nil
  for _, part in ipairs(JOB_KEYS) do
    local size = tonumber(redis.pcall("MEMORY", "USAGE", name .. part, "SAMPLES", "0"))
    if size then total = (total or 0) + size end
  end
  return total
end

-- The room that all charges have yet to fill.
local function reserved()
  return tonumber(remember("GET", key("reserved"))) or 0
end

local function add_reserved(size)
  if size == 0 then return end
  local name, before = key("reserved"), reserved()
  increase("INCRBY", name, "", note(name, math.max(0, before + size)) - before)
end

local function load_charge(id)
  local text = look_up("HMGET", key("charges"), id)
  return text and cjson.decode(text) or nil
end

local function save_charge(id, charge)
  local name, text = key("charges"), cjson.encode(charge)
  gather("HSET", name, id, text)
  changed(name, id, text)
end

local function drop_charge(id)
  local charge = load_charge(id)
  if not charge then return end
  add_holding(charge.tenant, charge, -1)
  add_reserved(0 - (charge.left or 0))
  local name = key("charges")
  gather("HDEL", name, id)
  changed(name, id, false)
  gather("ZREM", key("charge-ends"), id)
end

local function set_charge(id, charge, ends)
  drop_charge(id)
  add_holding(charge.tenant, charge, 1)
  add_reserved(charge.left or 0)
  save_charge(id, charge)
  gather("ZADD", key("charge-ends"), ends, id)
end

-- Notes that `size` bytes of a charge's room have been written.
local function spend(id, charge, size)
  size = math.min(size, charge.left)
  if size <= 0 then return end
  charge.left = charge.left - size
  add_reserved(0 - size)
  if charge.arriving then
    charge.arriving = charge.left
    add_holding(charge.tenant, { arriving = size }, -1)
  end
  save_charge(id, charge)
end

-- Notes bytes that went to the store, until its room is next measured.
local function fill_store(size)
  if size > 0 and call("EXISTS", key("store-room")) == 1 then
    call("HINCRBY", key("store-room"), "free", 0 - size)
  end
end
