-- One bounded round of recovery. The reply counts what it did; `more` asks for another round.
-- It renews the turn on duty of args.worker, if a worker runs it.

local left, counts, lapsed = args.limit, {}, lease_clock(true)
if args.worker then extend_turn(args.worker, args.place, "XX") end

local function each(what, name, action, before)
  if left <= 0 then return end
  local ids = call("ZRANGE", name, "-inf", before or now, "BYSCORE", "LIMIT", 0, left)
  left = left - #ids
  for _, id in ipairs(ids) do
    if action(id) ~= false then counts[what] = (counts[what] or 0) + 1 end
  end
end

-- Wraps an action on a record. One that is missing was evicted, and only its entry is dropped.
local function on_job(name, action)
  return function(id)
    local job = load(id)
    if job then return action(job) end
    call("ZREM", name, id)
    return false
  end
end

-- Jobs wait for a pool as long as it takes. But when there is one and none of its workers has
-- their image, waiting would be a hang.
local function refuse_unserved(queue)
  local family, image = queue:match("^(.-)%[(.*)%]$")
  if not family then return end
  local waiting = key("waiting", queue)
  if serving(queue) > 0 or serving(family) == 0 or call("EXISTS", waiting) == 0 then
    call("HDEL", key("unserved"), queue)
    return
  end
  call("HSETNX", key("unserved"), queue, now)
  if now - call("HGET", key("unserved"), queue) < args.image_within then return end
  each("unserved", waiting, on_job(waiting, function(job)
    dequeue(job)
    conclude(job, unrun(job), "no worker has the image '" .. image .. "'; build it on one")
  end), now - args.image_within)
end

-- Sends again the messages that were taken and not claimed. The first claim wins, so it does no
-- harm if their taker was only slow.
local function offer_again(queue)
  local COPIES = 32
  local sent, list, bodies = key("sent", queue), messages(queue)
  local head, maybe_waited_for
  each("messages", sent, function(id)
    if call("LPOS", list, id) and call("HEXISTS", bodies, id) == 1 then
      -- Nobody was waiting, so whoever fetches it was alive a moment before.
      call("ZADD", sent, now + args.claim_within - args.answer_within, id)
      return false
    end
    return on_job(sent, function(job)
      if not head then maybe_waited_for = call("EXISTS", list) == 0 end
      resend(job)
      head = id
    end)(id)
  end, now - args.answer_within)
  -- A host that vanishes leaves the waits of all its workers, for longer than their leases, and
  -- each swallows a message. Copies of the first use them up, and go when it is claimed.
  if not maybe_waited_for then return end
  for _ = 2, COPIES do call("LPUSH", list, head) end
end

local timers = key("session-timers")
each("sessions", timers, function(id)
  left = left - ((load_session(id) or {}).unfinished or 0)
  if not current_session(id) then call("ZREM", timers, id) end
end, lapsed)

-- An earlier release's reaper gives up on a resume as on any job, and makes no other.
each("resumes", key("resuming"), function(id)
  local session = current_session(id)
  if not (session and session.resuming) then return call("ZREM", key("resuming"), id) end
  call("ZADD", key("resuming"), now + 30 * 1000, id)
  pauses.wake(session)
end)

for _, queue in ipairs(call("SMEMBERS", key("queues"))) do
  local leases, delayed = key("leases", queue), key("delayed", queue)

  each("leases", leases, on_job(leases, function(job)
    -- A service manager may kill a worker before its drain is over.
    local attempt = job.attempts[#job.attempts]
    local said = attempt and call("HGET", key("worker-info"), attempt.worker)
    if said and cjson.decode(said).state == "draining" then attempt.excused = true end
    local why = "its worker stopped renewing its lease"
    if job.session and in_session.lapsed(job, why) then return end
    settle(job, "lost", why, args.max_tries)
  end), lapsed)

  each("due", delayed, on_job(delayed, function(job)
    call("ZREM", delayed, job.id)
    enqueue(job)
  end))

  if queue == parked_queue(risk_of(queue)) then
    each("parked", key("waiting", queue), function(id)
      current(id)
      call("ZREM", key("waiting", queue), id)
    end)
  end

  offer_again(queue)
  release(queue)
  refuse_unserved(queue)
  if call("EXISTS", leases, delayed, key("waiting", queue), key("serving", queue)) == 0 then
    call("SREM", key("queues"), queue)
    call("HDEL", key("unserved"), queue)
  end
end

each("deadlines", key("deadlines"), function(id)
  current(id)
  call("ZREM", key("deadlines"), id)
end)
each("purged", key("expiry"), on_job(key("expiry"), purge))
each("workers", key("workers"), forget_worker, lapsed)
each("snapshots", key("snapshot-ends"), lapse_snapshot)
each("charges", key("charge-ends"), lapse_charge)
if call("EXISTS", key("spare")) == 1 then
  make_room(nil, function() return redis_free(args.max_memory) < 0 and "redis" or nil end)
end
room.wake(true)

return reply({ counts = counts, more = left <= 0 })
