-- Gives a sent job to one worker, under the fencing token that the worker made for this claim.
-- A job that needs more than args.room_mb steps aside briefly, so that it blocks no other. The
-- worker that it did not fit may then make room, and claim it with no message. A job that opens
-- a session steps aside likewise, for a worker that says args.no_sessions.

local ASIDE = 300

call("SREM", fetched_by(args.worker, args.queue), args.id)
local job = current(args.id)
if not job or job.queue ~= args.queue then return reply({ outcome = "stale" }) end
if for_steps(job.queue) and job.queue ~= steps_queue(job.risk, args.worker) then
  return reply({ outcome = "stale" })
end

local function step_aside(lack)
  dequeue(job)
  job.aside = lack
  save(job)
  if job.deadline then call("ZADD", key("deadlines"), job.deadline, job.id) end
  call("ZADD", key("delayed", job.queue), now + ASIDE, job.id)
  call("ZADD", key("aside", job.queue), now + ASIDE, job.id)
end

if job.token ~= args.token then
  local offered = call("ZSCORE", key("sent", job.queue), job.id)
    or (job.aside == "memory" and job.state == "queued" and not paused(job.queue))
  if not offered then return reply({ outcome = "stale" }) end
  for _, attempt in ipairs(job.attempts) do
    if attempt.token == args.token then return reply({ outcome = "stale" }) end
  end
  if args.no_sessions and job.op == "open" then
    step_aside("sessions")
    return reply({ outcome = "no_sessions" })
  end
  -- A step's memory was promised when its session opened.
  if args.room_mb and job.memory_mb > args.room_mb and not for_steps(job.queue) then
    step_aside("memory")
    return reply({ outcome = "no_room", memory_mb = job.memory_mb })
  end
  -- This comes last, as it takes the room that it finds.
  if not find_room(job) then return reply({ outcome = "stale" }) end
  dequeue(job)
  job.aside, job.postponed = nil, nil
  become(job, "running")
  job.token = args.token
  table.insert(job.attempts, {
    worker = args.worker,
    token = args.token,
    runtime = args.runtime,
    ready = job.ready,
    claimed = now,
    ending = "running",
  })
  save(job)
end
call("ZADD", key("leases", job.queue), now + args.lease, job.id)

local input = key("job", job.id, "in")
return reply(
  { outcome = "claimed", job = job },
  job.in_size <= INLINE and call("HGETALL", input) or { "spec", call("HGET", input, "spec") }
)
