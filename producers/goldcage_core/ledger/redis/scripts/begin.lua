-- Records that the action is about to begin. From here on it may have had effects.
-- A process gives args.pid, which its starter waits for.

-- Usually this is a job's first attempt, and the record only gains two fields.
local UNUSUAL = { 'began":', 'ended":', 'cancel":', 'session":', 'deadline":', 'stored_log":' }
local text = args.repeatable and not args.pid and text_of(args.id)
local token = '"token":"' .. args.token .. '"'
if text and not mentions(text, UNUSUAL) and text:find(token, 1, true) then
  local _, _, last = number_in(text, '"claimed":')
  save_text(args.id, amended(text, 2, 1, '"logged":1,', last + 1, last, ',"began":' .. digits[now]))
  return OK
end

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
