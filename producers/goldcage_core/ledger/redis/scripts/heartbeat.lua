-- Says that the worker args.id lives and serves args.queues, and renews the leases in args.claims
-- (token to job id). A claim that opened a session goes on as that session's lease.
-- args.used has their running totals, by token. args.in_use has the sessions that carry streams.
--
-- ARGV[2] is what the worker says of itself, if that has changed. Without it, a worker that the
-- ledger has forgotten is only told so.
--
-- The reply has each token's standing, whether the worker is on duty, those of its queues in which
-- a message lies, and the number of workers.
-- Seldom needed: note_worker, forget_fetches, count_used, renew_session, owned, save.

-- Whether the worker is to reap, archive, sweep and carry events. One that is not `fit` takes no
-- turn from the others, and does what it can all the same, in case there are none.
local function on_duty(worker, place, fit)
  -- Two, so that the reaper misses no round when one of them dies.
  local ON_DUTY = 2
  -- One more is called for every so many jobs that are this late in being archived.
  local LATE_JOBS, LATE = 100, 2000
  local duty = key("duty", place)
  if not fit then
    call("ZREM", duty, worker)
    return true
  end
  local holders, holds = call("ZRANGE", duty, ("%d"):format(now), "+inf", "BYSCORE"), false
  for _, each in ipairs(holders) do holds = holds or each == worker end
  local late = call("ZCOUNT", key("archiving", place), "-inf", ("%d"):format(now - LATE))
  if #holders - (holds and 1 or 0) >= ON_DUTY + math.floor(late / LATE_JOBS) then
    if holds then call("ZREM", duty, worker) end
    return false
  end
  if not holds then
    call("ZREMRANGEBYSCORE", duty, "-inf", now - 1)
    extend_turn(worker, place, "NX")
  end
  return true
end

lease_clock(true)
local worker, ends = args.id, now + args.lease
local score = ("%d"):format(ends)
if ARGV[2] then
  call("ZADD", key("workers"), score, worker)
  note_worker(worker, ARGV[2])
elseif call("ZADD", key("workers"), "XX", "CH", score, worker) == 0 then
  return reply({ forgotten = true })
end
for _, queue in ipairs(args.queues) do call("ZADD", key("serving", queue), score, worker) end

local queues, names, unfetched = { args.steps, unpack(args.queues) }, {}, nil
for at, queue in ipairs(queues) do
  names[2 * at - 1], names[2 * at] = key("mq", queue), fetched_by(worker, queue)
end
if call("EXISTS", unpack(names)) > 0 then
  unfetched = {}
  for _, queue in ipairs(queues) do
    forget_fetches(worker, queue)
    if call("EXISTS", key("mq", queue)) == 1 then table.insert(unfetched, queue) end
  end
end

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
return reply({
  standing = standing,
  on_duty = on_duty(worker, args.place, args.fit),
  unfetched = unfetched,
  workers = call("ZCARD", key("workers")),
})
