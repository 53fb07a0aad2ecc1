-- One bounded round of deleting a named batch: cancels its jobs and lets their results go.

local jobs = key("batch", args.batch, "jobs")
local known = call("ZSCORE", key("batches"), args.batch) ~= false
local some = call("HRANDFIELD", jobs, args.limit, "WITHVALUES")
for at = 1, #some, 2 do
  local job = current(some[at + 1])
  if job and job.pinned == args.batch then
    job.keep = math.min(job.keep, args.keep)
    unpin(job, job.keep)
    cancel(job)
  end
  call("HDEL", jobs, some[at])
end

local more = call("EXISTS", jobs) == 1
if not more then
  call("UNLINK", key("batch", args.batch, "done"), key("batch", args.batch, "counts"))
  call("ZREM", key("batches"), args.batch)
end
return reply({ known = known, more = more })
