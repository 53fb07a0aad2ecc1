-- Says who else should see args.id at once, if args.worker has just turned it away (claim.lua).
-- The reply has the workers to `invite` in turn, and whether to `recall` the job if none is waiting.

-- So that a job which fits nowhere does not go round a whole fleet.
local PASSES = 8

local job = load(args.id)
if not (job and call("ZSCORE", key("aside", job.queue), job.id)) then return reply({}) end
if job.aside == "snapshot" then
  return reply({ invite = have_snapshot(job, args.worker), recall = true })
end
-- While a message lies in the queue, no worker is waiting.
if call("EXISTS", key("mq", job.queue)) == 1 then return reply({}) end
if job.aside == "larger_worker" then return reply({ invite = large_enough(job, args.worker) }) end

if (job.passes or 0) >= math.min(serving(job.queue) - 1, PASSES) then return reply({}) end
job.passes = (job.passes or 0) + 1
save(job)
return reply({ recall = true })
