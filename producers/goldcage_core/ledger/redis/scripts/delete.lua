-- Removes a finished job, and gives the state that it was found in.

local job = current(args.id)
if job and job.finished then
  purge(job)
  audit({ event = "deleted", tenant = job.tenant, job_id = job.id, reason = "the job was deleted" })
end
return reply({ state = job and job.state, finished = job and job.finished ~= nil })
