-- Says that a worker lives, and renews the leases in args.claims (token to job id).
-- A claim that opened a session goes on as that session's lease.
-- args.used has their running totals, by token. args.in_use has the sessions that carry streams.
-- The reply has each token's standing. With args.leaving, the worker is struck off instead.

lease_clock(true)
local info, ends = args.info, now + args.lease
if args.leaving then
  forget_worker(info.id)
  return reply({})
end

call("ZADD", key("workers"), ends, info.id)
local before = call("HGET", key("worker-info"), info.id)
for _, queue in ipairs(before and cjson.decode(before).queues or {}) do
  call("ZREM", key("serving", queue), info.id)
  forget_fetches(info.id, queue)
end
forget_fetches(info.id, steps_queue(info.queue, info.id))
call("HSET", key("worker-info"), info.id, cjson.encode(info))
for _, queue in ipairs(info.queues) do
  call("SADD", key("queues"), queue)
  call("ZADD", key("serving", queue), ends, info.id)
end
for _, image in ipairs(info.images) do call("SADD", key("images"), image) end

local standing = {}
for token, id in pairs(args.claims) do
  local job, used = owned(id, token), args.used[token]
  if job then
    if count_used(job, job.attempts[#job.attempts], used) then save(job) end
    call("ZADD", key("leases", job.queue), ends, id)
    standing[token] = job.cancel and "cancelled" or "ok"
  else
    standing[token] = renew_session(id, token, ends, used, args.in_use[token])
  end
end
return reply(standing)
