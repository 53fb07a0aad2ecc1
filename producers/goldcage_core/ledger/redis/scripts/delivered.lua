-- Drops the file that the job args.id read from its session, as its caller has it.

local job = current(args.id)
local fetches = job and (job.op == "read" or job.op == "download")
if not (fetches and job.finished) or job.emptied then return reply({}) end
if job.archived then
  purge(job)
  return reply({})
end

local out = key("job", job.id, "out")
local report = cjson.decode(call("HGET", out, "report") or "{}")
report.files, report.stored, job.out_size = nil, nil, nil
empty(job, "out", "report")
call("HSET", out, "report", cjson.encode(report))
recount(job, 0)
save(job)
if job.archive then call("ZADD", key("archiving", job.archive), "XX", now + ARCHIVE_AFTER, job.id) end
return reply({})
