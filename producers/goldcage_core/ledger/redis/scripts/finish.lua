-- Ends an attempt with its worker's report (ARGV[2]) and the last of its log (ARGV[3]).
-- With args.move, the worker's policy sends the job on to another queue.
-- With args.ends_session, that is why the job's session is lost with this attempt.
-- With args.excused, the fleet lost the attempt for a reason that was not the job's.
-- args.used is the attempt's last totals.

local job = load(args.id)
if not job then return reply({ outcome = "stale" }) end
if job.token ~= args.token then
  if job.archived == args.token then return reply({ outcome = "ok", state = job.state }) end
  for number, attempt in ipairs(job.attempts or {}) do
    if attempt.token == args.token then
      if attempt.reported then return reply({ outcome = "ok", state = job.state }) end
      -- What a superseded attempt used still counts, unless that would change a final result.
      if not job.finished and count_used(job, attempt, args.used) then
        save(job)
        audit_unreported(job, number)
      end
    end
  end
  return reply({ outcome = "stale" })
end

local attempt = job.attempts[#job.attempts]
attempt.reported, attempt.exit_code, attempt.excused = true, args.exit_code, args.excused
count_used(job, attempt, args.used)
-- The worker knows best: it may have asked to begin, and never heard the answer.
if not args.began then attempt.began = nil end
if #ARGV[3] > 0 then call("SETRANGE", key("job", job.id, "log"), args.offset, ARGV[3]) end
call("HSET", key("job", job.id, "out"), "report", ARGV[2])

local ending = args.ending
if job.session and args.ends_session then
  local session = current_session(job.session)
  if session then end_session(session, "lost", args.ends_session) end
end
if job.op == "open" and ending == "succeeded" and not open_session(job, args.lifetime) then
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
  settle(job, ending, args.error, args.max_tries)
end
return reply({ outcome = "ok", state = job.state })
