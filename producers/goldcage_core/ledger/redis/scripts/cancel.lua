-- Cancels each of args.ids, and gives the states that they are left in, then the finished ids.

local states, finished = {}, {}
for _, id in ipairs(args.ids) do
  local job = current(id)
  if job then
    cancel(job)
    states[id] = job.state
    if job.finished then table.insert(finished, id) end
  end
end
return reply(states, finished)
