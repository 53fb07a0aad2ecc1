-- Holds queued jobs back, and releases them to Dramatiq in turns: tenant by tenant, and
-- within a tenant lane by lane. Only WINDOW messages lie in Dramatiq's list at a time, so a
-- newcomer waits behind few, and looking for one there is cheap. A worker widens that for a
-- moment, by the jobs that it is about to fetch.

local WINDOW, MOST_WIDER, WIDER_FOR = 2, 16, 1000

local MESSAGE = '{"actor_name":"goldcage.run","queue_name":%s,"message_timestamp":%d,'
  .. '"kwargs":{"version":1,"trace":'

local to_release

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
  for _, risk in ipairs(remember("SMEMBERS", key("paused"))) do
    if risk == risk_of(queue) then return true end
  end
  return false
end

-- The ids that lie in Dramatiq's list.
local function listed(list)
  return remember("LRANGE", list, "0", "-1")
end

-- Written here, not by the producer, so that a record and its message appear together. `trace` is
-- the job's, as JSON.
local function send(queue, id, trace, first)
  local list, bodies = messages(queue)
  local head = memo[bodies] or note(bodies, MESSAGE:format(cjson.encode(queue), now))
  gather("HSET", bodies, id, head .. trace .. '},"args":["' .. id
    .. '"],"options":{"redis_message_id":"' .. id .. '"},"message_id":"' .. id .. '"}')
  if memo[list] then table.insert(memo[list], id) end
  gather(first and "LPUSH" or "RPUSH", list, id)
  local sent = key("sent", queue)
  gather("ZADD", sent, now, id)
  changed(sent, id, true)
end

-- Whether the job has been given to Dramatiq, and is not yet claimed.
local function is_sent(queue, id)
  return look_up("ZMSCORE", key("sent", queue), id)
end

-- Takes the job's message back, and says whether it had one.
local function withdraw(queue, id)
  if not is_sent(queue, id) then return false end
  local sent, list, bodies = key("sent", queue), messages(queue)
  gather("ZREM", sent, id)
  changed(sent, id, false)
  gather("HDEL", bodies, id)
  for _, each in ipairs(listed(list)) do
    if each == id then
      call("LREM", list, 0, id)
      break
    end
  end
  return true
end

local function resend(job)
  if withdraw(job.queue, job.id) then send(job.queue, job.id, cjson.encode(job.trace), true) end
end

local function hold(job)
  local jobs = key("lane", job.queue, job.tenant, job.lane)
  gather("ZADD", jobs, job.seq, job.id)
  if memo[jobs] then return end
  local turn, tenants = next_number(), key("tenants", job.queue)
  call_on("ZADD", key("lanes", job.queue, job.tenant), "NX", turn, job.lane)
  call_on("ZADD", tenants, "NX", turn, job.tenant)
  note(jobs, "has its turn")
  note(tenants, 1)
end

local function unhold(queue, tenant, lane, id)
  local jobs, lanes = key("lane", queue, tenant, lane), key("lanes", queue, tenant)
  call("ZREM", jobs, id)
  if call("EXISTS", jobs) == 1 then return end
  call("ZREM", lanes, lane)
  if call("EXISTS", lanes) == 0 then call("ZREM", key("tenants", queue), tenant) end
end

local function widen(queue, by)
  local name = key("wider", queue)
  if memo[name] == by then return end
  if by > 0 then call_on("SET", name, by, "PX", WIDER_FOR) else call_on("DEL", name) end
  note(name, by)
end

-- How many more messages Dramatiq may have.
local function room_for_messages(queue)
  local wider = math.min(tonumber(remember("GET", key("wider", queue))) or 0, MOST_WIDER)
  local free = WINDOW + wider - #listed(key("mq", queue))
  return free > 0 and not paused(queue) and free or 0
end

-- Sends up to `most` jobs of the lane whose turn it is, and says how many it took from there.
local function release_turn(queue, most)
  local tenants = key("tenants", queue)
  local tenant, next_tenant = unpack(call_on("ZRANGE", tenants, "0", "1"))
  if not tenant then return 0 end
  local lanes = key("lanes", queue, tenant)
  local lane, next_lane = unpack(call_on("ZRANGE", lanes, "0", "1"))
  local jobs = key("lane", queue, tenant, lane)
  -- One that is alone has every turn. Whoever comes later is placed behind it.
  if next_tenant or next_lane then
    local turn = next_number()
    call_on("ZADD", tenants, turn, tenant)
    call_on("ZADD", lanes, turn, lane)
    most = 1
  end
  local ids = call_on("ZRANGE", jobs, "0", most)
  if not table.remove(ids, most + 1) then
    call_on("ZREM", lanes, lane)
    if not next_lane then call_on("ZREM", tenants, tenant) end
  end
  read_records(ids)
  for _, id in ipairs(ids) do
    gather("ZREM", jobs, id)
    local text = text_of(id)
    if text then send(queue, id, trace_in(text)) else gather("ZREM", key("waiting", queue), id) end
  end
  return #ids
end

local function release_all()
  for queue in pairs(to_release) do
    repeat
      local free = room_for_messages(queue)
    until free == 0 or release_turn(queue, free) == 0
  end
end

-- Has held jobs sent as far as there is room, once the run's calls are over.
local function release(queue)
  to_release, at_end = to_release or {}, release_all
  to_release[queue] = true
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
  gather("ZADD", key("waiting", job.queue), job.ready, job.id)
  if remember("EXISTS", key("tenants", job.queue)) == 0 and room_for_messages(job.queue) > 0 then
    send(job.queue, job.id, cjson.encode(job.trace))
  else
    hold(job)
    release(job.queue)
  end
end

local function dequeue(job)
  leave_aside(job)
  if job.deadline then call("ZREM", key("deadlines"), job.id) end
  if withdraw(job.queue, job.id) then
    gather("ZREM", key("waiting", job.queue), job.id)
    release(job.queue)
  elseif call("ZREM", key("waiting", job.queue), job.id) == 0 then
    call("ZREM", key("delayed", job.queue), job.id)
  else
    unhold(job.queue, job.tenant, job.lane, job.id)
  end
end
