-- A job's record. If it is unfinished: what it waits for, and args.channel is woken when it
-- changes. If it is finished and args.content is set: its report, and its log and files if small.
-- Seldom needed: conclude, purge, dequeue.

local function with_content(out_size)
  local log, out = key("job", args.id, "log"), key("job", args.id, "out")
  local head = call_on("GETRANGE", log, "0", digits[INLINE - 1])
  local log_size = #head < INLINE and #head or call_on("STRLEN", log)
  return reply_with_job(
    args.id,
    '"now":' .. digits[now] .. ',"log_size":' .. digits[log_size],
    head,
    out_size <= INLINE and call_on("HGETALL", out) or { "report", call_on("HGET", out, "report") }
  )
end

-- Only a finished job expires, and until then nothing is due to it.
local text = args.content and text_of(args.id)
if text and (number_in(text, '"expires":') or 0) > now and not text:find('"archived":', 1, true) then
  return with_content(number_in(text, '"out_size":') or 0)
end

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
if job.archived or not args.content then return reply_with_job(job.id, '"now":' .. digits[now]) end
return with_content(job.out_size or 0)
