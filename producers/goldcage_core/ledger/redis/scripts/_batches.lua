-- Named batches, and the results that a `map` has delivered. BATCH is "TENANT:NAME".
--
--   batches               each BATCH, by when it was made
--   batch:BATCH:done      DIGEST bytes for each delivered action, at its index: enough to
--                         notice a resumed batch whose input changed
--   batch:BATCH:jobs      index to job id, for actions not yet delivered
--   batch:BATCH:counts    delivered results by status
--   spare:TENANT          jobs that may go early when memory is short, by the end of their `keep`
--   spare:TENANT:sizes    the bytes that each of those holds, and their total
--   spare                 tenants, by that total when it was last counted

local DIGEST = 8

-- The start of the digest of the action that was delivered at `index`, if one was.
local function delivered_digest(batch, index)
  local at = index * DIGEST
  local mark = call("GETRANGE", key("batch", batch, "done"), at, at + DIGEST - 1)
  return mark ~= "" and mark:byte(1) ~= 0 and mark or nil
end

-- How much more a batch must be charged, for the marks up to `index`. Redis leaves a string as much
-- room again to grow.
local function batch_growth(batch, index)
  local charge, step = load_charge("batch:" .. batch), 4096
  local wanted = 2 * step * math.ceil((index + 1) * DIGEST / step)
  return math.max(0, wanted - (charge and charge.redis or 0))
end

local function charge_batch(batch, growth)
  local name = "batch:" .. batch
  local charge = load_charge(name) or { tenant = batch:match("^[^:]+"), redis = 0 }
  local written = 2 * call("STRLEN", key("batch", batch, "done"))
  charge.redis = charge.redis + growth
  charge.arriving = math.max(0, charge.redis - written)
  set_charge(name, charge, "+inf")
end

-- Says whether there was such a batch.
local function remove_batch(batch)
  for _, part in ipairs({ "jobs", "done", "counts" }) do call("UNLINK", key("batch", batch, part)) end
  drop_charge("batch:" .. batch)
  return call("ZREM", key("batches"), batch) == 1
end

local function join_batch(batch, index, id)
  local growth = batch_growth(batch, index)
  if growth > 0 then charge_batch(batch, growth) end
  call("ZADD", key("batches"), "NX", now, batch)
  call("HSET", key("batch", batch, "jobs"), index, id)
end

local function unpin(job)
  job.pinned, job.mapped = nil, nil
  if job.finished then keep_for(job, job.keep) end
  save(job)
end

-- Redis does nothing else while room is made, so a run drops no more than this, however many
-- calls share it.
local MOST_DROPPED = 10000
local dropped = 0

-- A tenant crowds Redis when its spare results hold more than this share of the allowed memory.
local CROWDING = 0.25

-- Takes a job off its tenant's spare results, and gives the bytes that it counted for.
local function forget_spare(tenant, id)
  local sizes = key("spare", tenant, "sizes")
  local size = tonumber(call("HGET", sizes, id))
  call("ZREM", key("spare", tenant), id)
  if not size then return 0 end
  call("HDEL", sizes, id)
  call("HINCRBY", sizes, "total", 0 - size)
  return size
end

-- Gives the bytes of a tenant's spare results, and ranks it by them.
local function count_spare(tenant)
  if call("EXISTS", key("spare", tenant)) == 0 then
    call("ZREM", key("spare"), tenant)
    return 0
  end
  local total = tonumber(call("HGET", key("spare", tenant, "sizes"), "total") or 0)
  call("ZADD", key("spare"), total, tenant)
  return total
end

-- Lets some of a tenant's results go before their `keep` is over, should their room be needed. An
-- entry may outlive its job, as `purge` knows nothing of it. Those that have expired go first, and
-- cost no result.
local function offer_room(tenant, jobs)
  local spare, sizes, ids = key("spare", tenant), key("spare", tenant, "sizes"), {}
  for _, id in ipairs(call("ZRANGE", spare, "-inf", now, "BYSCORE", "LIMIT", 0, 16 + 2 * #jobs)) do
    forget_spare(tenant, id)
  end
  for at, job in ipairs(jobs) do ids[at] = job.id end
  local offered, counted, total = call("ZMSCORE", spare, unpack(ids)), {}, 0
  for at, job in ipairs(jobs) do
    gather("ZADD", spare, job.expires or now + job.keep, job.id)
    if not (offered[at] or counted[job.id]) then
      local size = job.bytes or bytes_held(job.id) or 0
      gather("HSET", sizes, job.id, digits[size])
      counted[job.id], total = true, total + size
    end
  end
  call("HINCRBY", sizes, "total", total)
  local last = call("ZRANGE", spare, -1, -1, "WITHSCORES")[2]
  call("PEXPIREAT", spare, last)
  call("PEXPIREAT", sizes, last)
  count_spare(tenant)
end

-- Whose oldest spare result goes next: a tenant's that holds more than `crowd` bytes of them, and
-- failing that `tenant`'s own. So nobody can cost a small tenant its results.
local function giver(tenant, crowd)
  local own = tenant and count_spare(tenant) or 0
  if own > crowd then return tenant end
  while true do
    local most = call("ZRANGE", key("spare"), -1, -1, "WITHSCORES")
    if not most[1] then return nil end
    -- A tenant's rank outlasts its keys.
    if tonumber(most[2]) <= crowd and call("EXISTS", key("spare", most[1])) == 1 then break end
    if count_spare(most[1]) > crowd then return most[1] end
  end
  return tenant and call("EXISTS", key("spare", tenant)) == 1 and tenant or nil
end

-- Counts a spare result for what it holds now.
local function resize_spare(job)
  local sizes = key("spare", job.tenant, "sizes")
  local before = tonumber(call("HGET", sizes, job.id))
  if not before then return end
  call("HSET", sizes, job.id, job.bytes)
  call("HINCRBY", sizes, "total", job.bytes - before)
  count_spare(job.tenant)
end

-- Drops the next spare result, as `giver` has it, and says whether it did.
local function drop_spare(tenant, crowd)
  local from = dropped < MOST_DROPPED and giver(tenant, crowd)
  if not from then return false end
  dropped = dropped + 1
  local id = call("ZRANGE", key("spare", from), 0, 0)[1]
  local held, job = forget_spare(from, id), load(id)
  count_spare(from)
  if job and job.finished and not job.dead then
    purge(job)
    memory_used(0 - held)
  end
  return true
end
