-- One bounded round of deleting a named batch: cancels its jobs and starts their `keep`. Those
-- that asked for no `key` or `keep` may go sooner if their room is needed.

local jobs = key("batch", args.batch, "jobs")
local known = call("ZSCORE", key("batches"), args.batch) ~= false
local some = call("HRANDFIELD", jobs, args.limit, "WITHVALUES")
for at = 1, #some, 2 do
  local job = current(some[at + 1])
  if job and job.pinned == args.batch then
    unpin(job)
    cancel(job)
    if not job.key and job.keep == args.usual_keep then offer_room(job.tenant, { job }) end
  end
  call("HDEL", jobs, some[at])
end

local more = call("EXISTS", jobs) == 1
if not more and remove_batch(args.batch) then
  local tenant = args.batch:match("^[^:]+")
  audit({ event = "deleted", tenant = tenant, reason = "a named batch was deleted" })
end
return reply({ known = known, more = more })
