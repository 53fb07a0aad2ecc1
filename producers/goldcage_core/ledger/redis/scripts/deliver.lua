-- Notes that a `map` has handed over args.results. Each that is `brief` is kept args.keep more.

for _, result in ipairs(args.results) do
  local job = current(result.id)
  if job and job.finished then
    if args.batch and call("HDEL", key("batch", args.batch, "jobs"), result.index) == 1 then
      local done = key("batch", args.batch, "done")
      call("SETRANGE", done, result.index * DIGEST, job.digest:sub(1, DIGEST))
      call("HINCRBY", key("batch", args.batch, "counts"), job.state, 1)
    end
    -- A dead letter stays for its operator.
    local brief = result.brief and not job.dead
    if job.mapped and job.pinned == args.batch or (brief and not job.pinned) then
      unpin(job, brief and math.min(args.keep, job.keep) or job.keep)
    end
  end
end
return reply({})
