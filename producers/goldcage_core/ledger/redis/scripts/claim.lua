-- Gives a sent job to one worker, under the fencing token that the worker made for this claim.
-- A job that needs more than args.room_mb steps aside briefly, so that it blocks no other. The
-- worker that it did not fit may then make room, and claim it with no message. A job that opens
-- a session steps aside likewise, for a worker that says args.no_sessions.
--
-- args.most_memory_mb is the most that the worker could ever honour. A job that is too large for
-- every worker is no backlog, and waits untouched until one recalls it (recall.lua).
--
-- args.shares has what each tenant may still take here: job_mb, session_mb and sessions. Of that
-- memory, the job that is `awaited` has the first call. A job over its share steps aside for
-- `wait`. If args.together jobs are claimed at once, each gets a part, and may then try alone.
--
-- A job with a snapshot steps aside once, if another worker has that at hand and there is no
-- backlog. The worker that turned a job away then invites others to claim it (pass_on.lua).
--
-- The claim of a carried job takes over its open attempt.
-- Seldom needed: conclude, purge, drop_spare, unhold, fits_another, have_snapshot.

local ASIDE = 300
local PASS_WITHIN = 100
local NEVER = 1e14 -- A job's memory is added, so that those which fit a worker are a range.

widen(args.queue, args.spare or 0)
gather("SREM", fetched_by(args.worker, args.queue), args.id)
local job = current(args.id)
if not job or job.queue ~= args.queue then return reply({ outcome = "stale" }) end
if for_steps(job.queue) and job.queue ~= steps_queue(job.risk, args.worker) then
  return reply({ outcome = "stale" })
end

local function step_aside(lack, wait)
  dequeue(job)
  job.aside = lack
  save(job)
  if job.deadline then call("ZADD", key("deadlines"), job.deadline, job.id) end
  if lack == "too_large" then
    return call("ZADD", key("delayed", job.queue), NEVER + job.memory_mb, job.id)
  end
  local due = now + math.max(ASIDE, wait or 0)
  call("ZADD", key("delayed", job.queue), due, job.id)
  call("ZADD", key("aside", job.queue), due, job.id)
end

local function over(share)
  local opens = job.op == "open"
  if opens and args.together then return "memory" end
  if not share then return nil end
  if opens and share.sessions < 1 then return "session_share" end
  local left = opens and share.session_mb or share.job_mb
  local awaited = share.awaited and share.awaited ~= job.id and load(share.awaited)
  if awaited and awaited.state == "queued" then left = left - awaited.memory_mb end
  if job.memory_mb > left then return "memory_share" end
  return job.memory_mb * (args.together or 1) > left and "memory" or nil
end

local function better_elsewhere()
  if not job.snapshot or job.aside or now - job.ready > PASS_WITHIN then return false end
  return not listed(key("mq", job.queue))[1] and have_snapshot(job, args.worker)[1]
end

if job.token ~= args.token then
  local invited = job.aside == "memory" or job.aside == "larger_worker" or job.aside == "snapshot"
  local offered = is_sent(job.queue, job.id)
    or (invited and job.state == "queued" and not paused(job.queue))
  if not offered then return reply({ outcome = "stale" }) end
  for _, attempt in ipairs(job.attempts) do
    if attempt.token == args.token then return reply({ outcome = "stale" }) end
  end
  if args.most_memory_mb and job.memory_mb > args.most_memory_mb then
    step_aside(fits_another(job, args.worker) and "larger_worker" or "too_large")
    return reply({ outcome = job.aside })
  end
  if args.no_sessions and job.op == "open" then
    step_aside("sessions")
    return reply({ outcome = "no_sessions" })
  end
  local share = args.shares and args.shares[job.tenant]
  local lack = over(share)
  if lack and lack ~= "memory" then
    step_aside(lack, share.wait)
    return reply({ outcome = lack })
  end
  -- A step's memory was promised when its session opened.
  if lack or (args.room_mb and job.memory_mb > args.room_mb and not for_steps(job.queue)) then
    step_aside("memory")
    return reply({ outcome = "no_room", memory_mb = job.memory_mb })
  end
  if better_elsewhere() then
    step_aside("snapshot")
    return reply({ outcome = "stale" })
  end
  -- This comes last, as it takes the room that it finds.
  if not find_room(job) then return reply({ outcome = "stale" }) end
  dequeue(job)
  job.aside, job.postponed = nil, nil
  become(job, "running")
  job.token = args.token
  if not job.carried or job.attempts[#job.attempts].ended then
    table.insert(job.attempts, { ready = job.ready, claimed = now, ending = "running" })
  end
  local attempt = job.attempts[#job.attempts]
  attempt.worker, attempt.token, attempt.runtime = args.worker, args.token, args.runtime
  save(job)
end
gather("ZADD", key("leases", job.queue), now + args.lease, job.id)

local snapshot = job.snapshot and find_snapshot(job.tenant, job.snapshot, job.resumes)
if snapshot and job.op == "open" and not job.resumes then
  call("SADD", key("snapshot", snapshot.id, "copies"), job.session)
end

-- An attempt gets the image that has the name now, unless it has that of its session or snapshot.
local own
if job.own_image and for_steps(job.queue) then
  own = { bases = (load_session(job.session) or {}).bases }
elseif job.own_image then
  local image = find_kept("image", job.tenant, job.own_image)
  own = { image = image, bases = image and image.bases }
  if job.snapshot then
    own = snapshot and { image = snapshot.image_record, bases = snapshot.bases } or {}
  end
  if job.op == "open" then
    if own.image then hold_image(job.session, own.image) end
    job.bases = own.bases
    save(job)
  end
end

local goes_on = job.carried and job.attempts[#job.attempts].began
local input = key("job", job.id, "in")
local facts = '"outcome":"claimed"'
if own or snapshot or job.session then
  facts = cjson.encode({
    outcome = "claimed", own = own, snapshot = snapshot,
    session = job.op == "open" and load_session(job.session) or nil,
    log_length = goes_on and call("STRLEN", key("job", job.id, "log")) or nil,
  }):sub(2, -2)
end
return reply_with_job(
  job.id,
  facts,
  job.in_size <= INLINE and call_on("HGETALL", input) or { "spec", call("HGET", input, "spec") }
)
