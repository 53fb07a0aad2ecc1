-- A session's jobs: the one that opens it, its steps and its processes. It fills in `in_session`
-- (_life.lua).

local function steps_queue(risk, worker)
  return risk .. "@" .. worker
end

-- The queue of a paused session's jobs, which nobody serves.
local function parked_queue(risk)
  return steps_queue(risk, "paused")
end

-- Queues a job for its session's worker, if there is one and the job is still held. Any job wakes
-- a paused session, but for a process that was running already.
local function release_held(session, job)
  if not (session.state == "open" and job and job.held) then return end
  if session.paused then
    if not (job.carried and is_process(job)) then pauses.wake(session) end
    return
  end
  -- The worker's policy may have sent the session up after this job was accepted.
  if job.risk ~= session.risk then
    call("SMOVE", key("steps", job.risk), key("steps", session.risk), job.id)
    change_risk(job, session.risk)
  end
  job.held, job.queue = nil, session.queue
  save(job)
  call("SADD", key("queues"), job.queue)
  enqueue(job)
end

local function release_step(session)
  local id = call("ZRANGE", key("session", session.id, "steps"), 0, 0)[1]
  release_held(session, id and load(id))
end

-- Takes in a new step, whose record is saved as held.
local function add_step(session, job)
  call("ZADD", key("session", session.id, "steps"), job.seq, job.id)
  call("SADD", key("steps", job.risk), job.id)
  if job.deadline then call("ZADD", key("deadlines"), job.deadline, job.id) end
  session.steps, session.unfinished = session.steps + 1, session.unfinished + 1
  save_session(session)
  release_step(session)
end

-- The same for a process. Only one that is `timed` keeps its session from being idle.
local function add_process(session, job)
  call("ZADD", processes_of(session.id), job.seq, job.id)
  if job.deadline then call("ZADD", key("deadlines"), job.deadline, job.id) end
  if job.timed then session.timed = (session.timed or 0) + 1 end
  session.active = session.active and now
  save_session(session)
  release_held(session, job)
end

-- Hands the session to the running attempt of `job`, which opens or resumes it. False if nobody
-- wants it any more.
local function open_session(job, lifetime, max_tries)
  local session = current_session(job.session)
  if job.cancel or not session or session.ended then return false end
  if job.resumes and session.resume ~= job.id then return false end
  local attempt = job.attempts[#job.attempts]
  unindex_session(session)
  if job.resumes then
    pauses.finish(session, job)
  else
    session.state, session.opened, session.active = "open", now, now
    session.deadline_at = session.deadline and now + session.deadline
    pauses.keep_opening(session, job)
  end
  session.worker, session.runtime, session.token = attempt.worker, attempt.runtime, attempt.token
  session.risk, session.queue = job.risk, steps_queue(job.risk, attempt.worker)
  session.bases, session.max_tries = job.bases, max_tries
  -- Each worker runs its own release's scripts, so an earlier one's session lacks this.
  session.runs_processes = true
  session.lease = tonumber(call("ZSCORE", key("leases", job.queue), job.id))
  set_spans(session)
  session.given.lifetime = math.min(session.given.lifetime, lifetime or math.huge)
  set_spans(session)
  index_session(session)
  save_session(session)
  -- These outlast the session unless they expire, should an earlier release's scripts end it.
  local kept = session.given.lifetime + 2 * DAY
  call("PEXPIRE", key("session", session.id, "in"), kept)
  if session.saved then keep_snapshot_until(session.saved, now + kept) end
  return true
end

local function lose_sessions_of(worker)
  for _, id in ipairs(call("ZRANGE", key("index", "sessions", "worker", worker), 0, -1)) do
    local session = current_session(id)
    if session and session.token then
      audit_unreported_session(session)
      pauses.lose(session, "its worker was shut down")
    end
  end
end

function in_session.concluded(job)
  local session = load_session(job.session)
  call("SREM", key("steps", job.risk), job.id)
  if not session then return end
  if is_process(job) then
    if call("ZREM", processes_of(session.id), job.id) == 0 or session.ended then return end
    if job.timed then session.timed = session.timed - 1 end
    session.active = session.active and now
    save_session(session)
  elseif job.op ~= "open" then
    if call("ZREM", key("session", session.id, "steps"), job.id) == 0 then return end
    session.unfinished, session.active = session.unfinished - 1, now
    save_session(session)
    release_step(session)
  elseif job.resumes then
    call("UNLINK", key("job", job.id, "in")) -- Nobody is charged for it.
    if session.resume == job.id then pauses.not_resumed(session, job) end
  elseif job.state == "cancelled" then
    end_session(session, "closed", "its opening was cancelled")
  elseif session.state == "opening" then
    end_session(session, "lost", "it could not be opened: " .. (job.error or job.state))
  end
end

-- Concludes a job whose attempt has ended and whose session is over, and says whether it did.
function in_session.settled(job, attempt)
  local session = current_session(job.session) or { state = "lost", ended = now }
  local ending = attempt.ending
  local vanished = ending == "lost" or ending == "error"
  if vanished and job.resumes and session.resume == job.id then
    session.postponed = attempt.error
    save_session(session)
  elseif vanished and job.carried and attempt.reported and not session.ended then
    -- Its worker could not adopt it, and vouches for the sandbox.
    conclude(job, "lost", attempt.error)
    return true
  elseif vanished and attempt.began and job.op ~= "open" then
    -- Nobody knows what such a step did, or whether it has stopped.
    end_session(session, "lost", attempt.error)
  end
  if not session.ended then return false end

  local status, reason = cut_short(job, session)
  if ending == "succeeded" or ending == "failed" then
    status, reason = ending, attempt.error
  elseif not (vanished or (ending == "cancelled" and job.cut)) then
    status, reason = ending, attempt.error or reason
  end
  conclude(job, status, reason)
  return true
end

-- An unfinished job, after whatever is due to its session. A step goes with its session, so one
-- whose worker has gone need not wait for a reaper to say so.
function in_session.current(job)
  local session = current_session(job.session)
  if session and session.paused then
    job = load(job.id) -- It may have been taken back just now.
    if job.state ~= "queued" or job.resumes then return job end
    -- An earlier release's scripts queue a step as if there were a worker, and wake nothing.
    if job.held then release_held(session, job) else pauses.hold(session, job) end
    return load(job.id)
  end
  -- An earlier release knows of no processes when its scripts open or end a session.
  if session and not session.ended then
    if is_process(job) and session.state == "open" and not session.runs_processes then
      dequeue(job)
      conclude(job, "error", "its session's worker runs no processes; upgrade the workers")
    end
    return job
  end
  job = load(job.id)
  if (is_process(job) or job.resumes) and job.state == "queued" then
    dequeue(job)
    conclude(job, cut_short(job, session or { state = "lost" }))
  end
  local lease = call("ZSCORE", key("leases", job.queue), job.id)
  if lease and tonumber(lease) <= lease_clock() then
    settle(job, "lost", "its worker stopped renewing its lease")
  end
  return job
end
