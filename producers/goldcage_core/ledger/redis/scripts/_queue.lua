-- Holds queued jobs back, and releases them to Dramatiq in turns: tenant by tenant, and
-- within a tenant lane by lane. Only WINDOW messages lie in Dramatiq's list at a time, so a
-- newcomer waits behind few, and looking for one there is cheap.

local WINDOW = 2

local function messages(queue)
  return key("mq", queue), key("mq", queue .. ".msgs")
end

local function fetched_by(worker, queue)
  return key("mq", "__acks__." .. worker .. "." .. queue)
end

local function risk_of(queue)
  return queue:match("^%l+")
end

local function paused(queue)
  return call("SISMEMBER", key("paused"), risk_of(queue)) == 1
end

-- Written here, not by the producer, so that a record and its message appear together.
local function send(job, first)
  local list, bodies = messages(job.queue)
  call("HSET", bodies, job.id, cjson.encode({
    queue_name = job.queue,
    actor_name = "goldcage.run",
    args = { job.id },
    kwargs = { version = 1, trace = job.trace },
    options = { redis_message_id = job.id },
    message_id = job.id,
    message_timestamp = now,
  }))
  call(first and "LPUSH" or "RPUSH", list, job.id)
  call("ZADD", key("sent", job.queue), now, job.id)
end

-- Takes the job's message back, and says whether it had one.
local function withdraw(queue, id)
  if call("ZREM", key("sent", queue), id) == 0 then return false end
  local list, bodies = messages(queue)
  call("LREM", list, 0, id)
  call("HDEL", bodies, id)
  return true
end

local function resend(job)
  if withdraw(job.queue, job.id) then send(job, true) end
end

local function hold(job)
  local turn = call("INCR", key("sequence"))
  call("ZADD", key("lane", job.queue, job.tenant, job.lane), job.seq, job.id)
  call("ZADD", key("lanes", job.queue, job.tenant), "NX", turn, job.lane)
  call("ZADD", key("tenants", job.queue), "NX", turn, job.tenant)
end

local function unhold(queue, tenant, lane, id)
  local jobs, lanes = key("lane", queue, tenant, lane), key("lanes", queue, tenant)
  call("ZREM", jobs, id)
  if call("EXISTS", jobs) == 1 then return end
  call("ZREM", lanes, lane)
  if call("EXISTS", lanes) == 0 then call("ZREM", key("tenants", queue), tenant) end
end

local function has_room(queue)
  -- A claim adds one for each job that its worker is about to fetch.
  local window = WINDOW + math.min(args.spare or 0, 16)
  return call("LLEN", key("mq", queue)) < window and not paused(queue)
end

local function release(queue)
  local tenants = key("tenants", queue)
  while has_room(queue) do
    local tenant = call("ZRANGE", tenants, 0, 0)[1]
    if not tenant then return end
    local lanes = key("lanes", queue, tenant)
    local lane = call("ZRANGE", lanes, 0, 0)[1]
    local id = call("ZRANGE", key("lane", queue, tenant, lane), 0, 0)[1]
    local turn = call("INCR", key("sequence"))
    call("ZADD", tenants, turn, tenant)
    call("ZADD", lanes, turn, lane)
    unhold(queue, tenant, lane, id)
    local job = load(id)
    if job then send(job) else call("ZREM", key("waiting", queue), id) end
  end
end

-- A job's name among those that wait for room (_room.lua). It sorts by submission.
local function starved_name(job)
  return ("%015d:%s"):format(job.seq, job.id)
end

local function leave_aside(job)
  if job.aside then call("ZREM", key("aside", job.queue), job.id) end
  if job.starved then call("ZREM", key("starved", job.tenant), starved_name(job)) end
end

-- Queues a job whose record is saved, for the time in its `ready`.
local function enqueue(job)
  leave_aside(job)
  if job.deadline then call("ZADD", key("deadlines"), job.deadline, job.id) end
  if job.ready > now then
    call("ZADD", key("delayed", job.queue), job.ready, job.id)
    return
  end
  call("ZADD", key("waiting", job.queue), job.ready, job.id)
  if call("EXISTS", key("tenants", job.queue)) == 0 and has_room(job.queue) then
    send(job)
  else
    hold(job)
    release(job.queue)
  end
end

local function dequeue(job)
  leave_aside(job)
  if job.deadline then call("ZREM", key("deadlines"), job.id) end
  if call("ZREM", key("waiting", job.queue), job.id) == 0 then
    call("ZREM", key("delayed", job.queue), job.id)
  elseif withdraw(job.queue, job.id) then
    release(job.queue)
  else
    unhold(job.queue, job.tenant, job.lane, job.id)
  end
end
