-- How a session is let go by its holder, and what becomes of its jobs. With _resumes.lua, it
-- fills in `pauses` (_sessions.lua).
--
-- A paused session has no token, and none of its jobs has one. Each unfinished job is queued and
-- `held`. One that had begun is also `carried`: the next holder adopts it, with its open attempt.

pauses.LAPSED = "its state took too long to save, or was removed as it was saved"

-- Makes a pending snapshot the saved state of a session that is held. False if it has lapsed.
function pauses.commit(session, id)
  if not commit_snapshot(id, now + session.lifetime + 2 * DAY) then return false end
  if session.saved and session.saved ~= id then drop_former_state(session.saved) end
  session.saved = id
  save_session(session)
  return true
end

-- Takes a queued job off its queue, until its session has a holder.
function pauses.hold(session, job)
  dequeue(job)
  if job.deadline then call("ZADD", key("deadlines"), job.deadline, job.id) end
  job.held, job.queue, job.aside, job.starved = true, session.queue, nil, nil
  save(job)
  release_held(session, job)
end

-- Has a job that runs in the saved state wait for the next holder.
function pauses.carry(session, job)
  if job.cancel then
    job.carried = true
    return conclude(job, "cancelled")
  end
  local attempt = job.attempts[#job.attempts]
  if not attempt.ended then attempt.earlier, attempt.in_store = copied(attempt.used), nil end
  job.token, job.carried = nil, true
  drop_charge(job.id)
  call("UNLINK", key("job", job.id, "out"))
  become(job, "queued")
  pauses.hold(session, job)
end

-- A step that began after the saved state, or is under way in it, when its session goes back
-- there. It follows the rule for jobs.
function pauses.undo(session, job, why, again)
  local attempt = end_attempt(job, "lost", why)
  if job.cancel then return conclude(job, "cancelled") end
  if not (again and next_try(job, attempt, session.max_tries)) then
    return conclude(job, "lost", why .. "; its session went back to its last saved state")
  end
  job.postponed = nil
  if not job.carried then
    requeue(job, 0)
    return pauses.hold(session, job)
  end
  -- It goes on from the saved state a second time. That is a new attempt, with the log as it was.
  local log, saved = key("job", job.id, "log"), job.saved_log
  call("SET", log, saved.size > 0 and call("GETRANGE", log, 0, saved.size - 1) or "")
  job.stored_log = saved.stored
  table.insert(job.attempts, {
    worker = attempt.worker, runtime = attempt.runtime, ending = "running",
    ready = now, claimed = now, began = now,
  })
  job.logged = #job.attempts
  pauses.carry(session, job)
end

-- Takes a job from the session's former holder. `loss` is as for `let_go`.
function pauses.take_back(session, job, loss)
  local attempt = job.attempts[#job.attempts]
  if job.state == "queued" then dequeue(job) else call("ZREM", key("leases", job.queue), job.id) end
  if job.state == "queued" and not job.carried then
    pauses.hold(session, job)
  elseif not attempt.began and not attempt.ended then
    end_attempt(job, "lost", loss and loss.why or "its session was paused before it began")
    if job.carried then return pauses.carry(session, job) end
    if job.cancel then return conclude(job, "cancelled") end
    requeue(job, 0)
    pauses.hold(session, job)
  elseif is_process(job) then
    -- What it wrote since the saved state may come again, so it goes on as a new attempt.
    if loss and job.token then end_attempt(job, "lost", loss.why) end
    pauses.carry(session, job)
  elseif loss then
    pauses.undo(session, job, loss.why, loss.spent ~= job.id)
  else
    job.saved_log = { size = call("STRLEN", key("job", job.id, "log")), stored = job.stored_log }
    pauses.carry(session, job)
  end
end

-- Pauses a session that has a saved state. With `delay`, it resumes after so long, uncalled.
-- With a `loss`, it has gone on since that state: `why` it goes back, and which step is `spent`,
-- and so not to be run again.
function pauses.let_go(session, delay, loss)
  local keep = math.min(30 * DAY, session.max_keep or math.huge)
  unindex_session(session)
  session.paused, session.paused_at = true, math.min(now, session.lease)
  if not idle_since(session) or not delay then session.active = session.paused_at end
  session.lease, session.keep, session.queue = now + keep, keep, parked_queue(session.risk)
  session.token, session.in_use, session.earlier = nil, nil, copied(session.used)
  set_spans(session)
  index_session(session)
  save_session(session)
  keep_snapshot_until(session.saved, session.lease + DAY)
  call("PEXPIRE", key("session", session.id, "in"), keep + DAY)
  dismiss_holder(session)

  if delay then pauses.wake(session, delay) end
  -- Only the first step can have been given to a worker.
  local ids = call("ZRANGE", processes_of(session.id), 0, -1)
  table.insert(ids, call("ZRANGE", key("session", session.id, "steps"), 0, 0)[1])
  for _, id in ipairs(ids) do
    local job = not session.ended and load(id)
    if job and not job.finished then pauses.take_back(session, job, loss) end
  end
end

-- A held session's sandbox is gone. A durable session goes back to its saved state; any other ends.
function pauses.lose(session, why, spent)
  if session.ended or session.paused then return end
  if not (session.durable and session.saved) then return end_session(session, "lost", why) end
  -- One that keeps dying as soon as it has resumed must not keep a worker busy with that.
  local soon = session.resumed and now - session.resumed < 30 * 1000
  session.relapses = soon and (session.relapses or 0) + 1 or 0
  session.recoveries = (session.recoveries or 0) + 1
  local delay = session.relapses > 1 and backoff(session.relapses - 1) or 0
  pauses.let_go(session, delay, { why = why, spent = spent })
end

-- Deals with a job whose lease has run out, if its session outlasts that, and says whether it did.
function in_session.lapsed(job, why)
  local session = current_session(job.session)
  if not call("ZSCORE", key("leases", job.queue), job.id) then return true end
  local began = job.op ~= "open" and (job.carried or job.attempts[#job.attempts].began)
  if not (began and session and session.durable and not session.ended) then return false end
  audit_unreported_session(session)
  pauses.lose(session, why)
  return true
end
