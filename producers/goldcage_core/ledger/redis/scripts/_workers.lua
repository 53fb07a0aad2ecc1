-- What the ledger knows of workers, and which of them do the fleet's duties.
--
--   duty:PLACE   the workers on duty that archive to that place, by when their turn lapses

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

local function said_by(worker)
  return cjson.decode(call("HGET", key("worker-info"), worker) or "{}")
end

-- Keeps what a worker says of itself.
local function note_worker(worker, text)
  local before, info = said_by(worker), cjson.decode(text)
  for _, queue in ipairs(before.queues or {}) do
    call("ZREM", key("serving", queue), worker)
    forget_fetches(worker, queue)
  end
  call("HSET", key("worker-info"), worker, text)
  for _, queue in ipairs(info.queues) do call("SADD", key("queues"), queue) end
  for _, image in ipairs(info.images) do call("SADD", key("images"), image) end
  refile(worker, before, info)
end

-- A turn on duty lasts for three rounds of the reaper, each of which extends it.
local function extend_turn(worker, place, condition)
  call("ZADD", key("duty", place), condition, now + 1500, worker)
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
  for _, each in ipairs({ "redis", "store" }) do call("ZREM", key("duty", each), worker) end
  refile(worker, said_by(worker), {})
  call("ZREM", key("workers"), worker)
  call("HDEL", key("worker-info"), worker)
  call("ZREM", key("mq", "__heartbeats__"), worker)
end
