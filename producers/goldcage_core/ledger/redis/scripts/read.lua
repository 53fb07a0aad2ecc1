-- A job's record. If it is unfinished: what it waits for, and args.channel is woken when it
-- changes. If it is finished and args.content is set: its report, and its log and files if small.

local job = current(args.id)
if not job then return reply({}) end

if not job.finished then
  watch(job.id, args.channel)
  local session = job.held and load_session(job.session)
  local resume = session and session.resume and load(session.resume)
  return reply({
    job = job,
    now = now,
    pool = serving(job.queue),
    paused = paused(job.queue),
    resume = resume and { job = resume, now = now, pool = serving(resume.queue) } or nil,
    session_paused = session and session.paused or nil,
    postponed = session and session.postponed or nil,
    depth = call("ZCARD", key("waiting", job.queue)),
  })
end
if job.archived or not args.content then return reply({ job = job, now = now }) end

local log, out = key("job", job.id, "log"), key("job", job.id, "out")
local size = call("STRLEN", log)
local small = (job.out_size or 0) <= INLINE
return reply(
  { job = job, now = now, log_size = size },
  call("GETRANGE", log, 0, INLINE - 1),
  small and call("HGETALL", out) or { "report", call("HGET", out, "report") }
)
