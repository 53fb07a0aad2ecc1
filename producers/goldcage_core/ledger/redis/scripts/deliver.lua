-- Notes that a `map` has handed over args.results. Each one's `keep` starts now, and one that is
-- `brief` may go sooner if its room is needed.
-- Seldom needed: conclude, purge, dequeue, bytes_held, charge_batch.

local ids, brief = {}, {}
for at, result in ipairs(args.results) do ids[at] = result.id end
read_records(ids)

for _, result in ipairs(args.results) do
  local job = current(result.id)
  if job and job.finished then
    if args.batch and call_on("HDEL", key("batch", args.batch, "jobs"), result.index) == 1 then
      local done = key("batch", args.batch, "done")
      call_on("SETRANGE", done, result.index * DIGEST, job.digest:sub(1, DIGEST))
      increase("HINCRBY", key("batch", args.batch, "counts"), job.state, 1)
    end
    if job.mapped and job.pinned == args.batch then unpin(job) end
    -- A dead letter stays for its operator.
    if result.brief and not (job.dead or job.pinned) then
      brief[job.tenant] = brief[job.tenant] or {}
      table.insert(brief[job.tenant], job)
    end
  end
end
for tenant, jobs in pairs(brief) do offer_room(tenant, jobs) end
if args.batch and load_charge("batch:" .. args.batch) then charge_batch(args.batch, 0) end
return reply({})
