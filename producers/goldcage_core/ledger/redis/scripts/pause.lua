-- Pauses or resumes a risk's queues. Running jobs go on, and new ones are still accepted.

call(args.paused and "SADD" or "SREM", key("paused"), args.risk)
for _, queue in ipairs(call("SMEMBERS", key("queues"))) do
  if paused(queue) then
    for _, id in ipairs(call("ZRANGE", key("sent", queue), 0, -1)) do
      withdraw(queue, id)
      local job = load(id)
      if job then hold(job) end
    end
  else
    release(queue)
  end
end
return reply({})
