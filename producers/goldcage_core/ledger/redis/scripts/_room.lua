-- Decides whether Redis and the store have room for a tenant, and keeps the jobs that wait for it.
-- It fills in `room` (_life.lua). docs/storage.md has the rules.
--
--   starved:TENANT   its jobs that wait for room (_queue.lua), by how much they need
--   starved          tenants that have some, in turn

local MIB = 1024 * 1024
-- Shares of Redis's memory: up to which jobs start, and up to which anything is written. The
-- rest is for Redis's own buffers.
local STARTING, WRITING = 0.9, 0.95
-- A tenant may hold this many times what it leaves free, so one that is alone gets nine tenths.
local SHARE = 9
-- What an attempt reserves besides its content.
local BOOKKEEPING = 64 * 1024
-- The most of a log that goes to Redis when there is a store, and the most files without one.
local LOG_IN_REDIS, FILES = 5 * MIB, 64 * MIB
local USUAL_LOG = 2 * MIB
-- What a job may write unless its record says otherwise (needs.py).
local USUAL_WRITES = { log = USUAL_LOG }
-- A third of less than this would not hold FILES anyway.
local SMALL_REDIS = 240 * MIB
-- A job that waits for room is woken when there is some. This is for when that was missed.
local STARVED_FOR = 600 * 1000
-- How often an attempt's charge is checked against its job.
local RECHECK = 60 * 1000

-- The bytes left under the share `most` of Redis's memory.
local function redis_free(most)
  memory_used(0)
  if not memory or memory.most == 0 then return math.huge end
  return most * memory.most - memory.used
end

local function store_free()
  return tonumber(remember("HGET", key("store-room"), "free")) or math.huge
end

-- What an attempt that may write this much costs Redis at most, as Redis rounds sizes up. It is
-- given no more than a part of Redis, or it might never start; past that, it waits as it writes.
local function need_for(may, store)
  local log, files = may.log or 0, may.files or 0
  if store then log = math.min(log, LOG_IN_REDIS) end
  local need = BOOKKEEPING + 1.25 * (log + math.min(log, MIB) + (may.report or 0))
  if not store then need = need + 1.05 * files end
  memory_used(0)
  if memory and memory.most > 0 then
    need = math.min(need, memory.most / (memory.most < SMALL_REDIS and 8 or 3))
  end
  return math.floor(need)
end

local function may_write(job)
  if job.may_write or job.bytes then return job.may_write or USUAL_WRITES end
  -- An earlier release did not say.
  local spec = call("HGET", key("job", job.id, "in"), "spec") or ""
  local files = job.op == "read" or spec:find('"outputs":["', 1, true)
  return { log = USUAL_LOG, files = files and FILES or 0 }
end

-- What a tenant that holds `mine` bytes leaves for the others. It is enough to start a job that
-- returns files.
local function left_for_others(mine, store)
  local one_job = need_for({ log = USUAL_LOG, files = FILES, report = MIB }, store)
  return math.max(1.05 * one_job, mine / SHARE)
end

-- Whether a tenant that has `mine` bytes may reserve `size` more, `ahead` of which go to others.
-- One that holds little need leave little.
local function may_reserve(mine, size, store, ahead)
  local free = redis_free(STARTING) - reserved() - ahead - size
  return free >= math.min(mine, left_for_others(mine + size, store))
end

local function store_lack(held, size)
  local free = store_free() - size
  if free < 0 then return "store" end
  if held.in_store - held.moving + size > SHARE * free then return "store_share" end
end

-- Why a tenant may not add `add.redis` and `add.store` bytes, if it may not. They are to be
-- followed by an attempt that needs `add.need`.
local function lack_to_store(tenant, add, limits)
  local held, size = holding(tenant), add.redis
  local total = held.toward_limit + size + (add.store or 0)
  if limits.max_stored and total > limits.max_stored then return "max_stored" end
  local mine, free = held.in_redis, redis_free(limits.max_memory) - held.arriving - size
  if free < 0 or redis_free(WRITING) - reserved() < size then return "redis" end
  -- It stops well short of where its jobs could not start, or those it has queued never would.
  local need = (add.need or 0) + MIB + mine / 50
  if mine + size > SHARE * (mine > free and free - need or free) then return "redis_share" end
  local wanted = left_for_others(mine, limits.store) + need
  if redis_free(STARTING) - held.arriving - size < math.min(3 * mine, wanted) then
    return "redis_share"
  end
  if (add.store or 0) > 0 then return store_lack(held, add.store) end
end

-- Why an attempt at `job` may not start, if it may not. `ahead` bytes go to others first.
local function lack_to_start(job, need, store, ahead)
  local held = holding(job.tenant)
  local total = held.toward_limit + held.reserved + held.promised
  if job.max_stored and total + ahead > job.max_stored then return "max_stored" end
  if redis_free(STARTING) - reserved() - ahead < need then return "redis" end
  local mine = held.in_redis + held.reserved + ahead
  if not may_reserve(mine, need, store, ahead) then return "redis_share" end
  -- Nor may its results take the last of the room for submits. The bound is twice as wide as that
  -- on its own submits, so that what it has queued can run.
  local free = redis_free(args.max_memory or 1) - held.reserved - ahead
  if mine > free and mine + need > 2 * SHARE * (free - need) then return "redis_share" end
  if store and (may_write(job).files or 0) > 0 then return store_lack(held, 0) end
end

-- What `lack()` still gives once spare results have made way. Only a lack of Redis's memory
-- costs another tenant any.
local function make_room(tenant, lack)
  local why = lack()
  while why do
    local shared = why == "redis" or why == "redis_share"
    local crowd = shared and CROWDING * (args.max_memory or 1) * memory.most or math.huge
    if not drop_spare(tenant, crowd) then break end
    why = lack()
  end
  return why
end

-- Whether a tenant may add these bytes, as `lack_to_store` has it. Gives why not.
local function admit(tenant, add)
  local function lack() return lack_to_store(tenant, add, args) end
  memory_used(0)
  -- No result is given up for what could never fit.
  if memory and memory.most > 0 and add.redis > args.max_memory * memory.most then return "redis" end
  if args.max_stored and add.redis + (add.store or 0) > args.max_stored then return "max_stored" end
  local why = make_room(tenant, lack)
  if not why then memory_used(add.redis) end
  return why
end

-- The same for the state of a session that moves, which only a lack of real room refuses. Its
-- tenant did not ask for the move, and the state goes as soon as the session has resumed.
local function admit_moving(tenant, add)
  if store_free() < (add.store or 0) then return "store" end
  local why = make_room(tenant, function()
    return redis_free(WRITING) - reserved() < add.redis and "redis" or nil
  end)
  if not why then memory_used(add.redis) end
  return why
end

-- Reserves the room for an attempt at a queued job. Failing that, the job waits for it.
local function find_room(job)
  local may = may_write(job)
  local need = need_for(may, args.store)
  -- What only goes on with a session was given its room once, and must not be held up.
  local why = not (job.resumes or job.carried)
    and make_room(job.tenant, function() return lack_to_start(job, need, args.store, 0) end)
  if not why then
    job.starved = nil
    local promised = args.store and may.files or nil
    local charge = { tenant = job.tenant, reserved = need, left = need, promised = promised }
    set_charge(job.id, charge, now + RECHECK)
    return true
  end
  dequeue(job)
  job.aside, job.starved = why, args.store and "store" or "redis"
  save(job)
  if job.deadline then call("ZADD", key("deadlines"), job.deadline, job.id) end
  -- Not counted as queued, since more workers would not help it.
  call("ZADD", key("delayed", job.queue), now + STARVED_FOR, job.id)
  call("ZADD", key("starved", job.tenant), need, starved_name(job))
  call("ZADD", key("starved"), "NX", now, job.tenant)
  return false
end

-- Adds `more` to the reservation of a running attempt, and says whether there was room. No spare
-- result makes way for bytes that `may_go_elsewhere`.
local function reserve_more(job, charge, more, may_go_elsewhere)
  local function lack()
    local held = holding(job.tenant)
    local mine = held.in_redis + held.reserved
    if redis_free(WRITING) - reserved() < more then return "redis" end
    if mine + more > SHARE * (redis_free(args.max_memory) - charge.left - more) then
      return "redis_share"
    end
    if not may_reserve(mine, more, args.store, 0) then return "redis_share" end
  end
  if lack() and (may_go_elsewhere or make_room(job.tenant, lack)) then return false end
  charge.reserved, charge.left = charge.reserved + more, charge.left + more
  set_charge(job.id, charge, now + RECHECK)
  return true
end

local function wake_starved(drop)
  for _, tenant in ipairs(call("ZRANGE", key("starved"), 0, 7)) do
    local name, ahead = key("starved", tenant), 0
    local first = call("ZRANGE", name, 0, 15, "WITHSCORES")
    for at = 1, #first, 2 do
      local job, need = load(first[at]:match(":(.*)")), tonumber(first[at + 1])
      if job and job.starved and call("ZSCORE", key("delayed", job.queue), job.id) then
        local function lack() return lack_to_start(job, need, job.starved == "store", ahead) end
        if drop and ahead == 0 and make_room(tenant, lack) or lack() then break end
        dequeue(job)
        job.aside, job.starved, ahead = nil, nil, ahead + need
        save(job)
        enqueue(job)
      end
      call("ZREM", name, first[at])
    end
    if call("EXISTS", name) == 1 then
      call("ZADD", key("starved"), now, tenant)
    else
      call("ZREM", key("starved"), tenant)
    end
  end
end

-- Queues again some of the jobs for which there is now room. With `drop`, spare results make way.
function room.wake(drop)
  if remember("EXISTS", key("starved")) == 1 then wake_starved(drop) end
end

-- Drops a charge that has lapsed. An attempt's lasts for as long as its job runs.
local function lapse_charge(id)
  local job = load(id)
  if job and job.state == "running" then
    call("ZADD", key("charge-ends"), now + RECHECK, id)
  else
    local charge = load_charge(id)
    -- Snapshots may still need an image that has expired, and then its charge stays.
    if charge and charge.kind and forget_kept(charge.kind, charge.tenant, charge.name) then
      if tonumber(call("ZSCORE", key("charge-ends"), id) or 0) > now then return end
    end
    drop_charge(id)
    call("ZREM", key("charge-ends"), id)
  end
end
