-- Removes a finished job, and gives the state that it was found in.

local job = current(args.id)
if job and job.finished then purge(job) end
return reply({ state = job and job.state, finished = job and job.finished ~= nil })
