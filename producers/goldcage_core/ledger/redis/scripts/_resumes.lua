-- How a paused session gets a holder again. A resume is a job that a script makes, with the input
-- of the session's opening. Its attempt goes on to hold the session, as the opening's did.
--
-- It is in no index and under no quota, and is tried for as long as the session is kept.
--
--   session:ID:in   the opening's input; `job`, what a resume takes from its record; and
--                   `adoptable`, the last holder's carried jobs, for when it repeats its finish
--   holder:JOB      the session that this resume's attempt holds
--   resuming        sessions that wait for a worker, by when to see that each still has its job

function pauses.keep_opening(session, opener)
  local kept = key("session", session.id, "in")
  call("COPY", key("job", opener.id, "in"), kept, "REPLACE")
  call("HSET", kept, "job", cjson.encode({
    kind = opener.kind, digest = opener.digest, in_size = opener.in_size, trace = opener.trace,
    reasons = opener.reasons, lowered_limits = opener.lowered_limits, memory_mb = opener.memory_mb,
  }))
end

-- A queued job that the ledger makes for a session, and its input. Nil if Redis has lost that.
function pauses.new_job(session, id, own)
  local kept, input = key("session", session.id, "in"), key("job", id, "in")
  local text = call("HGET", kept, "job")
  if not text then return nil end
  call("COPY", kept, input, "REPLACE")
  call("HDEL", input, "job", "adoptable")
  local job = cjson.decode(text)
  job.version, job.id, job.state, job.attempts = 1, id, "queued", {}
  job.tenant, job.session, job.risk = session.tenant, session.id, session.risk
  job.labels, job.own_image, job.retries, job.retry_on = session.labels, session.own_image, 0, {}
  job.seq, job.created, job.ready = call("INCR", key("sequence")), now, now
  for name, value in pairs(own) do job[name] = value end
  return job
end

-- Has a paused session resume, after `delay`, unless it is about to.
function pauses.wake(session, delay)
  if not session.paused or session.ended then return end
  local under_way = session.resume and load(session.resume)
  if under_way and not under_way.finished then return end

  local queue = session.risk .. "-saved" -- As in jobs/queues.py.
  if session.image ~= "base" and not session.own_image then
    queue = queue .. "[" .. session.image .. "]"
  end
  local id = redis.sha1hex(session.id .. now .. call("INCR", key("sequence"))):sub(1, 24)
  local job = pauses.new_job(session, id, {
    op = "open", resumes = true, snapshot = session.saved, queue = queue, lane = "resumes",
    ready = now + (delay or 0), keep = REPEAT_WINDOW, repeatable = true, may_write = {},
  })
  if not job then return end_session(session, "lost", "Redis has lost its options") end
  session.resume, session.resuming = id, true
  save_session(session)
  save(job)
  call("ZADD", key("resuming"), now + 30 * 1000, session.id)
  call("SADD", key("queues"), queue)
  enqueue(job)
end

-- A resume has ended, and its session is still paused. Only a refusal is final.
function pauses.not_resumed(session, job)
  if job.state == "denied" or job.state == "failed" then
    return end_session(session, "lost", "it could not be resumed: " .. (job.error or job.state))
  end
  session.postponed = job.error or session.postponed
  pauses.wake(session, backoff(4))
end

-- Starts the clocks of a paused session again, for the resume that is to hold it.
function pauses.finish(session, job)
  local span = now - session.paused_at
  session.paused_for, session.active = (session.paused_for or 0) + span, session.active + span
  if session.deadline_at then -- One that its deadline paused has the whole span again.
    local spent = session.on_deadline == "pause" and session.deadline_at <= session.paused_at
    session.deadline_at = spent and now + session.deadline or session.deadline_at + span
  end
  session.paused, session.resume, session.resuming, session.postponed = nil, nil, nil, nil
  session.holder, session.resumed = job.id, now
  if (load_snapshot(session.saved) or {}).moving then -- No quota has admitted it.
    drop_former_state(session.saved)
    session.saved = nil
  end
  call("ZREM", key("resuming"), session.id)
  call("SET", key("holder", job.id), session.id, "PX", session.lifetime + DAY)
end

-- Makes a carried job for a process that a copy has from its snapshot.
function pauses.add_copied(session, opener, process, spec)
  local attempt = opener.attempts[#opener.attempts]
  local job = pauses.new_job(session, process.id, process)
  call("HSET", key("job", job.id, "in"), "spec", spec)
  job.op, job.carried, job.held, job.queue, job.logged = "start", true, true, session.queue, 1
  job.keep, job.max_keep, job.max_stored = opener.keep, opener.max_keep, opener.max_stored
  job.archive, job.bytes, job.lowered_limits = opener.archive, 0, nil
  job.attempts[1] = {
    worker = attempt.worker, runtime = attempt.runtime, ending = "running",
    ready = now, claimed = now, began = now,
  }
  save(job)
  recount(job)
  count_submit(job, 0)
  save(job)
  for _, name in ipairs(indexes(job)) do call("ZADD", key("index", name), job.seq, job.id) end
  call("SADD", key("unfinished", job.tenant), job.id)
  add_process(session, job)
end

-- Gives a session's waiting jobs to its new holder. A carried one is lost unless its key is among
-- those `running` in the sandbox. It notes which the holder is to adopt.
function pauses.hand_over(session, running, memory_lost)
  local adoptable = {}
  local ids = call("ZRANGE", processes_of(session.id), 0, -1)
  table.insert(ids, call("ZRANGE", key("session", session.id, "steps"), 0, 0)[1])
  for _, id in ipairs(ids) do
    local job = load(id)
    if job and job.state == "queued" then
      local task = job.carried and (job.carried_key or id)
      if task and (memory_lost or (running and not running[task])) then
        dequeue(job)
        conclude(job, "lost", memory_lost and "its session lost its memory: " .. memory_lost
          or "its session went on from a saved state in which it was not running")
      else
        adoptable[id] = task
        -- An earlier release's scripts queue a step of a paused session where nobody serves it.
        if job.held or job.queue == session.queue then
          release_held(session, job)
        else
          pauses.hold(session, job)
        end
      end
    end
  end
  call("HSET", key("session", session.id, "in"), "adoptable", cjson.encode(adoptable))
end
