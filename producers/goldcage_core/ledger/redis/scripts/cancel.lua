-- Cancels each of args.ids, and gives the states that they are left in.

local states = {}
for _, id in ipairs(args.ids) do
  local job = current(id)
  if job then
    cancel(job)
    states[id] = job.state
  end
end
return reply(states)
