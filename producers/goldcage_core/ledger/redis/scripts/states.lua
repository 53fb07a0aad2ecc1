-- The state of each of args.ids that args.tenant may see (with no tenant, of all that exist), and
-- which of them have finished.
-- args.channel is woken when an unfinished one changes. With no reaper, a queue deadline or a
-- session's lease passes silently, so the reply says when to look again.
-- Seldom needed: conclude, purge, dequeue.

local states, finished, soonest = {}, {}, args.longest
read_records(args.ids)
for _, id in ipairs(args.ids) do
  local job = current(id)
  if job and (not args.tenant or job.tenant == args.tenant) then
    states[id], finished[id] = job.state, job.finished and true
    if not job.finished then
      watch(id, args.channel)
      if job.session then soonest = math.min(soonest, args.look_at_step) end
    end
    if job.state == "queued" and job.deadline then
      soonest = math.min(soonest, job.deadline - now + 1)
    end
  end
end
return reply({ states = states, finished = finished, look_in = soonest })
