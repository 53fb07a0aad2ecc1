-- Records that the action is about to begin. From here on it may have had effects.
-- A process gives args.pid, which its starter waits for.

local job = owned(args.id, args.token)
if not job then return reply({ outcome = "stale" }) end
if job.session then job = in_session.current(job) end
if job.token ~= args.token then return reply({ outcome = "stale" }) end
if job.cancel then return reply({ outcome = "cancelled" }) end

local attempt = job.attempts[#job.attempts]
if not attempt.began then
  attempt.began = now
  job.logged = #job.attempts
  job.deadline, job.stored_log = nil, nil
  -- Either policy's word that it may touch the outside is enough.
  job.repeatable = job.repeatable and args.repeatable
  job.pid = args.pid or job.pid
  save(job)
  if job.pid then wake(job) end
  if job.logged > 1 then call("UNLINK", key("job", job.id, "log")) end
end
return OK
