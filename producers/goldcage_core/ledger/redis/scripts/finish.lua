-- Ends an attempt with its worker's report (ARGV[2]) and the last of its log (ARGV[3]).
-- With args.move, the worker's policy sends the job on to another queue.
-- With args.ends_session, that is why the sandbox of the job's session is lost with this attempt.
-- A durable session then goes back to its saved state, and args.spent keeps the step from a rerun.
-- args.saved becomes the saved state of the session, which args.session_token must hold. With
-- args.pauses, the session is then let go; args.session_used is its holder's last totals.
-- An opening may give args.running, args.memory_lost and args.copied, whose specs are ARGV[4..].
-- With args.excused, the fleet lost the attempt for a reason that was not the job's.
-- args.used is the attempt's last totals.
-- Seldom needed: wake_starved, requeue, empty, change_risk, audit_unreported, unrun, backoff.

local job = load(args.id)
if not job then return reply({ outcome = "stale" }) end
local session = job.session and current_session(job.session)
if session and session.paused then job = load(args.id) end -- It may have been taken back just now.
local live = session and not session.ended

local function done()
  local holds = job.op == "open" and session and session.token == args.token
  local adoptable = holds and call("HGET", key("session", session.id, "in"), "adoptable")
  return { '{"outcome":"ok","state":"' .. job.state .. '","adoptable":' .. (adoptable or "{}") .. "}" }
end

if job.token ~= args.token then
  if job.archived == args.token then return done() end
  for number, attempt in ipairs(job.attempts or {}) do
    if attempt.token == args.token then
      if attempt.reported then return done() end
      -- What a superseded attempt used still counts, unless that would change a final result.
      if not (job.finished or job.carried) and count_used(job, attempt, args.used) then
        save(job)
        audit_unreported(job, number)
      end
    end
  end
  return reply({ outcome = "stale" })
end
local in_sandbox = live and job.op ~= "open"
if in_sandbox and args.saved and session.token ~= args.session_token then
  return reply({ outcome = "stale" })
end

local attempt = job.attempts[#job.attempts]
attempt.reported, attempt.exit_code, attempt.excused = true, args.exit_code, args.excused
count_used(job, attempt, args.used)
-- The worker knows best: it may have asked to begin, and never heard the answer.
if not (args.began or job.carried) then attempt.began = nil end
if #ARGV[3] > 0 then call_on("SETRANGE", key("job", job.id, "log"), args.offset, ARGV[3]) end
call_on("HSET", key("job", job.id, "out"), "report", ARGV[2])

local ending, reason, fatal, spent = args.ending, args.error, args.ends_session, args.spent
local opens = job.op == "open" and ending == "succeeded"
local saves = args.saved and (in_sandbox or (live and opens))
if saves and not pauses.commit(session, args.saved) then
  saves, opens, reason = false, false, pauses.LAPSED
  if in_sandbox then ending, fatal, spent = "lost", reason, true else ending = "error" end
elseif saves and in_sandbox then
  session.relapses = nil
  if args.pauses then count_used(session, session, args.session_used) end
  save_session(session)
end

local recovers = in_sandbox and session.durable and session.saved
if recovers then
  local vanished = ending == "lost" or ending == "error"
  if vanished and attempt.began and not job.carried then
    fatal = fatal or reason or "a job was lost"
  end
  -- No step may be said to have run whose changes are about to be undone.
  local undone = not (saves or is_process(job)) and (ending == "succeeded" or ending == "failed")
  if fatal and (vanished or undone) then
    attempt.exit_code = nil
    save(job)
    pauses.lose(session, fatal, spent and job.id)
    job = load(job.id)
    return done()
  end
elseif live and fatal then
  end_session(session, "lost", job.resumes and "it could not be resumed: " .. fatal or fatal)
end

if opens and open_session(job, args.lifetime, args.max_tries) then
  session.memory_lost = args.memory_lost or session.memory_lost
  save_session(session)
  for at, process in ipairs(args.copied or {}) do
    pauses.add_copied(session, job, process, ARGV[3 + at])
  end
  pauses.hand_over(session, args.running, args.memory_lost)
elseif opens then
  ending, job.cut = "cancelled", job.cut or not job.cancel
end

-- Workers whose policies disagree could pass a job back and forth, so moves are counted.
-- A step stays with its sandbox, and so is denied instead.
local move = not (for_steps(job.queue) or args.ends_session) and args.move
if move and not job.cancel and (job.moves or 0) < 3 then
  end_attempt(job, ending, args.error)
  change_risk(job, move.risk)
  call("SADD", key("queues"), move.queue)
  job.queue, job.moves = move.queue, (job.moves or 0) + 1
  table.insert(job.reasons, args.error)
  requeue(job, 0)
  wake(job)
else
  settle(job, ending, reason, args.max_tries)
end
if saves and args.pauses and in_sandbox and not session.ended then
  pauses.let_go(session)
elseif recovers and fatal then
  pauses.lose(session, fatal)
end
return done()
