-- Starts a finished job's webhook afresh.

local job = current(args.id)
if not job then return reply({ outcome = "missing" }) end
if not job.webhook then return reply({ outcome = "none" }) end
if not job.finished then return reply({ outcome = "unfinished" }) end
announce(job)
save(job)
return reply({ outcome = "ok" })
