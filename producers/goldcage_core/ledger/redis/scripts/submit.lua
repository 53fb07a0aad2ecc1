-- Accepts a job: args.job is its record. ARGV[2..] are the fields and values of its input,
-- unless args.uploaded counts the fields that wait under upload:ID.
-- With args.dry it only says whether the job would be accepted, and reserves its input's room.
-- With args.opens, the job opens that session.
-- With args.own_queue, it goes there if its tenant has an image of the name args.image.
-- With args.snapshot_gone, it is accepted only as the repeat of an earlier submit.
-- Seldom needed: current, drop_spare, charge_batch, set_charge, drop_charge.

local job, batch = args.job, args.batch
local is_step = job.session and not args.opens
local large = args.uploaded or args.dry
local upload, staging = large and key("upload", job.id), large and "in:" .. job.id
if args.own_queue and not is_step and find_kept("image", job.tenant, args.image) then
  job.own_image, job.queue = args.image, args.own_queue
end

local function answer(outcome, id, detail)
  if args.uploaded then
    call("UNLINK", upload)
    drop_charge(staging)
  end
  return reply({
    outcome = outcome, id = id, detail = detail, pool = serving(job.queue), queue = job.queue,
    session = args.opens and id and load_session(id) or nil,
  })
end

local function existing(found)
  local elsewhere = found.op ~= job.op or (not args.opens and found.session ~= job.session)
  if found.digest ~= job.digest or elsewhere then return answer("conflict", found.id) end
  if batch then join_batch(batch.name, batch.index, found.id) end
  if not found.finished then watch(found.id, args.channel) end
  return answer("existing", found.id)
end

if call_on("EXISTS", key("job", job.id), key("gone", job.id), key("session", job.id)) > 0 then
  return answer("created", job.id)
end

if batch then
  local mark = delivered_digest(batch.name, batch.index)
  if mark then return answer(mark == job.digest:sub(1, DIGEST) and "delivered" or "changed") end
  local id = call("HGET", key("batch", batch.name, "jobs"), batch.index)
  local found = id and current(id)
  if found then return found.digest == job.digest and existing(found) or answer("changed") end
  local growth = batch_growth(batch.name, batch.index)
  local why = growth > 0 and admit(job.tenant, { redis = growth })
  if why then return answer("no_room", nil, why) end
end

if job.key then
  local id = call("GET", key("key", job.tenant, job.key))
  local found = id and current(id)
  if found then return existing(found) end
end

local parent = job.parent and current(job.parent)
if args.replay and parent and not parent.dead and parent.child then
  return answer("existing", parent.child)
end

if args.snapshot_gone then return answer("no_snapshot") end

local session = is_step and current_session(job.session)
if is_step then
  if not session or session.tenant ~= job.tenant then return answer("no_session") end
  if session.ended then return answer("session_ended", nil, session) end
  if session.token and (job.op == "snapshot" or job.op == "pause") then
    local holder = call("HGET", key("worker-info"), session.worker)
    if holder and not cjson.decode(holder).saves then return answer("no_saving") end
  end
  if not is_process(job) then
    if session.unfinished >= args.max_steps then return answer("session_full") end
  elseif session.state == "open" and not session.runs_processes then
    return answer("no_processes")
  elseif call("ZCARD", processes_of(session.id)) >= args.max_running then
    forget_ended_processes(session)
    if call("ZCARD", processes_of(session.id)) >= args.max_running then
      return answer("processes_full")
    end
  end
  job.held, job.risk, job.queue = true, session.risk, session.queue
  job.own_image = session.own_image
end

local function has_all_its_sessions()
  local live = key("index", "sessions", "live", job.tenant)
  if call("ZCARD", live) < args.max_sessions then return false end
  -- Some may be over, with no reaper to say so.
  for _, id in ipairs(call("ZRANGE", live, 0, 19)) do current_session(id) end
  return call("ZCARD", live) >= args.max_sessions
end

if args.opens and args.max_sessions and has_all_its_sessions() then
  return answer("session_quota")
end
local unfinished = key("unfinished", job.tenant)
if args.max_jobs and size_of("SCARD", unfinished) >= args.max_jobs then
  return answer("job_quota")
end
if job.own_image then
  if args.has_tools and not is_step then return answer("own_image") end
elseif args.image ~= "base" and call_on("SISMEMBER", key("images"), args.image) == 0 then
  local own = args.own_queue and call("HRANDFIELD", key("kept", "image", job.tenant), 200) or {}
  local names = table.concat(call("SMEMBERS", key("images")), " ")
  return answer("no_image", nil, names .. " " .. table.concat(own, " "))
end
local waiting = key("waiting", job.queue)
local due, mine = size_of("ZCARD", waiting), size_of("SCARD", unfinished)
local depth = due + size_of("ZCARD", key("delayed", job.queue))
if depth >= args.max_queued then return answer("queue_full") end
local own = math.min(depth, mine)
if own > SHARE * (args.max_queued - depth) then return answer("queue_share") end
local add = { redis = args.cost, store = args.store_size }
add.need = need_for(job.may_write or USUAL_WRITES, args.store)
if not (args.uploaded and load_charge(staging)) then
  if args.dry then drop_charge(staging) end
  local why = admit(job.tenant, add)
  if why then return answer("no_room", nil, why) end
  fill_store(add.store)
end
parent = parent and load(parent.id)  -- Making room may have purged it.
if args.dry then
  local charge = { tenant = job.tenant, redis = add.redis, store = add.store }
  charge.arriving, charge.left = add.redis, add.redis
  set_charge(staging, charge, now + STAGED_FOR)
  return answer("admitted")
end

if job.stored then
  local hold = job.id .. ":in"
  if tonumber(call("ZSCORE", key("sweep"), hold) or 0) <= now then return answer("upload_lost") end
end

local input = key("job", job.id, "in")
if args.uploaded then
  if call("HLEN", upload) ~= args.uploaded then return answer("upload_lost") end
  call("RENAME", upload, input)
  call("PERSIST", input)
else
  call_on("HSET", input, unpack(ARGV, 2))
end

job.state, job.attempts = "queued", {}
job.seq = next_number()
job.created, job.ready = now, now + args.delay
job.deadline = args.queue_timeout and job.ready + args.queue_timeout
job.pinned = batch and batch.name
job.bytes, job.max_stored = 0, args.max_stored
count_job(job, add.redis, add.store)
count_submit(job, args.size + add.store)
save(job)

for _, index in ipairs(indexes(job)) do gather("ZADD", key("index", index), job.seq, job.id) end
gather("SADD", unfinished, job.id)
sizes_known[unfinished] = mine + 1
if job.key then call("SET", key("key", job.tenant, job.key), job.id) end
if batch then join_batch(batch.name, batch.index, job.id) end
if parent then
  parent.child, parent.dead = job.id, nil
  call("ZREM", key("index", "dead"), parent.id)
  save(parent)
end
watch(job.id, args.channel)
if args.opens then create_session(args.opens, job) end
if is_process(job) then
  add_process(session, job)
elseif is_step then
  add_step(session, job)
else
  gather("SADD", key("queues"), job.queue)
  enqueue(job)
  if job.ready <= now then sizes_known[waiting] = due + 1 end
end
return answer("created", job.id)
