-- Takes a worker's last word on a job that goes on in its session's saved state: the rest of the
-- log (ARGV[2]), and the totals in args.used.

local job = owned(args.id, args.token)
if not job then return reply({ outcome = "stale" }) end
local attempt = job.attempts[#job.attempts]
if #ARGV[2] > 0 then call("SETRANGE", key("job", job.id, "log"), args.offset, ARGV[2]) end
count_used(job, attempt, args.used)
save(job)
wake(job)
return reply({ outcome = "ok" })
