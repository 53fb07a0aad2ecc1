-- What the ledger knows of workers, and which of them do the fleet's duties.
--
--   duty:PLACE   the workers on duty that archive to that place, by when their turn lapses

-- Two, so that the reaper misses no round when one of them dies.
local ON_DUTY = 2
-- Each round of its reaper renews a worker's turn for this long.
local TURN = 1500
-- One more is called for every so many jobs that are this late in being archived.
local LATE_JOBS, LATE = 100, 2000

-- A lease, not Dramatiq's acknowledgement, protects a job. So what Dramatiq notes of a
-- worker's fetches is only tidied away; the reaper sends again what was never claimed.
local function forget_fetches(worker, queue)
  local fetched = fetched_by(worker, queue)
  local _, bodies = messages(queue)
  for _, id in ipairs(call("SMEMBERS", fetched)) do
    if not call("ZSCORE", key("sent", queue), id) then call("HDEL", bodies, id) end
  end
  call("DEL", fetched)
end

-- Keeps what a worker says of itself.
local function note_worker(worker, text)
  local before, info = call("HGET", key("worker-info"), worker), cjson.decode(text)
  for _, queue in ipairs(before and cjson.decode(before).queues or {}) do
    call("ZREM", key("serving", queue), worker)
    forget_fetches(worker, queue)
  end
  call("HSET", key("worker-info"), worker, text)
  for _, queue in ipairs(info.queues) do call("SADD", key("queues"), queue) end
  for _, image in ipairs(info.images) do call("SADD", key("images"), image) end
end

-- Whether the worker is to reap, archive, sweep and carry events. One that is not `fit` takes no
-- turn from the others, and does what it can all the same, in case there are none.
local function on_duty(worker, place, fit)
  local duty = key("duty", place)
  if not fit then
    call("ZREM", duty, worker)
    return true
  end
  local holders, holds = call("ZRANGE", duty, ("%d"):format(now), "+inf", "BYSCORE"), false
  for _, each in ipairs(holders) do holds = holds or each == worker end
  local late = call("ZCOUNT", key("archiving", place), "-inf", ("%d"):format(now - LATE))
  if #holders - (holds and 1 or 0) >= ON_DUTY + math.floor(late / LATE_JOBS) then
    if holds then call("ZREM", duty, worker) end
    return false
  end
  if not holds then
    call("ZREMRANGEBYSCORE", duty, "-inf", now - 1)
    call("ZADD", duty, now + TURN, worker)
  end
  return true
end

local function renew_turn(worker, place)
  call("ZADD", key("duty", place), "XX", now + TURN, worker)
end

local function forget_worker(worker)
  lose_sessions_of(worker)
  for _, risk in ipairs({ "low", "medium", "high" }) do
    forget_fetches(worker, steps_queue(risk, worker))
  end
  for _, queue in ipairs(call("SMEMBERS", key("queues"))) do
    forget_fetches(worker, queue)
    call("ZREM", key("serving", queue), worker)
  end
  for _, place in ipairs({ "redis", "store" }) do call("ZREM", key("duty", place), worker) end
  call("ZREM", key("workers"), worker)
  call("HDEL", key("worker-info"), worker)
  call("ZREM", key("mq", "__heartbeats__"), worker)
end
