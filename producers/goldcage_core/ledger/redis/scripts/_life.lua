-- A job's changes of state, and the rule on who is run again.

local DAY = 86400 * 1000
-- How long after a submit its repetition may still arrive.
local REPEAT_WINDOW = 600 * 1000
-- The attempts that a job may lose with no try spent, so that even that has an end.
local EXCUSES = 100

-- Most results are read at once, which is quicker from where they are. A file that was read from
-- a session is left for longer, as its delivery makes archiving it needless.
local ARCHIVE_AFTER, ARCHIVE_READ_AFTER = 1000, 60 * 1000

-- What more happens to a job of a session, and to those that wait for room. _steps.lua and
-- _room.lua fill them in.
local in_session, room = {}, {}

local function indexes(job)
  local names = { "all", "status:" .. job.state, "risk:" .. job.risk, "tenant:" .. job.tenant }
  -- One entry in place of three, as they are most of what it costs. list.lua reads both kinds.
  if job.archived then names = { "archived:" .. job.state .. ":" .. job.risk, names[4] } end
  if job.session then table.insert(names, "session:" .. job.session) end
  for name, value in pairs(job.labels) do
    table.insert(names, "label:" .. name)
    table.insert(names, "label:" .. name .. "=" .. value)
  end
  return names
end

-- A resume is the fleet's own job, so it is neither listed nor counted (_resumes.lua).
local function become(job, state)
  gather("ZREM", key("index:status", job.state), job.id)
  if not job.resumes then gather("ZADD", key("index:status", state), job.seq, job.id) end
  job.state = state
end

local function change_risk(job, risk)
  call("ZREM", key("index", "risk", job.risk), job.id)
  if not job.resumes then call("ZADD", key("index", "risk", risk), job.seq, job.id) end
  job.risk = risk
end

local function keep_for(job, milliseconds)
  job.expires = now + milliseconds
  gather("ZADD", key("expiry"), job.expires, job.id)
end

-- Counts a job for what it holds now. The caller saves it.
local function recount(job, store_bytes)
  if not job.bytes then return end
  local measured = bytes_held(job.id)
  local entries = #indexes(job) + (job.key and 2 or 1)
  count_job(job, measured and measured + entries * ENTRY or job.bytes, store_bytes)
end

-- Drops the files on one `side` of a session's file transfer. The field `kept` stays.
local function empty(job, side, kept)
  local name = key("job", job.id, side)
  local value = call("HGET", name, kept)
  call("UNLINK", name)
  if value then call("HSET", name, kept, value) end
  if job.stored then call("ZADD", key("sweep"), now, job.id .. "/" .. side) end
  job.emptied = true
end

-- Has a finished job archived, where its producer can read that. In Redis, an archive is worth
-- making only if Redis wastes room on the content as it lies.
local function plan_archive(job)
  if job.archive == "redis" then
    if (job.op and not is_process(job)) or job.bytes < 4096 then return end
    local log = call_on("STRLEN", key("job", job.id, "log"))
    if job.bytes < 4096 + 1.12 * (job.in_size + (job.out_size or 0) + log) then return end
  end
  local wait = (job.op == "read" or job.op == "download") and ARCHIVE_READ_AFTER or ARCHIVE_AFTER
  gather("ZADD", key("archiving", job.archive), now + wait, job.id)
end

local function end_attempt(job, ending, reason)
  local attempt = job.attempts[#job.attempts]
  attempt.ending, attempt.ended, attempt.error = ending, now, reason
  job.token = nil
  count_attempt(job, attempt)
  drop_charge(job.id)
  gather("ZREM", key("leases", job.queue), job.id)
  -- Without its report, an attempt's files may be incomplete.
  if not attempt.reported then call("UNLINK", key("job", job.id, "out")) end
  return attempt
end

-- The only way to a final state.
local function conclude(job, status, reason)
  if job.carried and not job.attempts[#job.attempts].ended then end_attempt(job, status, reason) end
  become(job, status)
  job.finished, job.error = now, reason
  -- A result may wait its turn in a `map`: for a day, or in a named batch for good.
  local keep = job.pinned and math.huge or math.max(job.keep, job.mapped and DAY or 0)
  keep = math.min(keep, job.max_keep or math.huge)
  if keep < math.huge then keep_for(job, keep) end
  -- A session's job cannot be replayed, so it is no use as a dead letter.
  if (status == "lost" or status == "error") and not job.session then
    job.dead = true
    call("ZADD", key("index", "dead"), job.seq, job.id)
  end
  if job.webhook then announce(job) end
  if job.op == "write" then empty(job, "in", "spec") end
  recount(job, job.emptied and 0)
  if job.archive then plan_archive(job) end
  save(job)
  gather("SREM", key("unfinished", job.tenant), job.id)
  if not job.resumes then increase("HINCRBY", key("totals"), job.risk .. ":" .. status, 1) end
  if job.attempts[1] and not job.resumes then
    local bucket = math.floor(4 * math.log(math.max(1, now - job.ready)) / math.log(2))
    increase("HINCRBY", key("latency"), job.risk .. ":" .. bucket, 1)
  end
  wake(job, true)
  if job.session then in_session.concluded(job) end
  if job.attempts[1] then room.wake() end
end

-- The status of a job that the fleet failed. "error" promises that nothing ran.
local function unrun(job)
  for _, attempt in ipairs(job.attempts) do
    if attempt.began then return "lost" end
  end
  return "error"
end

local function backoff(count)
  local ceiling = math.min(60, 2 ^ (count - 1)) * 1000
  return math.floor(ceiling * (0.5 + clock[2] % 1000 / 2000))
end

-- Milliseconds until the next attempt, or nil if there is to be none. An attempt is `excused` if
-- the job was not the cause of its loss, and then spends no try. But effects are repeated only as
-- often as the caller's `retries` allow, whatever the cause.
local function next_try(job, attempt, max_tries)
  local ending = attempt.ending
  if ending == "lost" or ending == "error" then
    local count
    if attempt.excused and (job.excuses or 0) < EXCUSES then
      job.excuses, job.postponed = (job.excuses or 0) + 1, attempt.error
      count = math.min(job.excuses, 4)
    else
      job.faults = (job.faults or 0) + 1
      if job.faults >= max_tries then return nil end
      count = job.faults
    end
    if not attempt.began or job.repeatable or job.op == "open" then
      return ending == "lost" and count == 1 and 0 or backoff(count)
    end
  end
  if not job.retry_on[ending] or (job.retried or 0) >= job.retries then return nil end
  job.retried = (job.retried or 0) + 1
  return backoff(job.retried)
end

local function requeue(job, delay)
  call("UNLINK", key("job", job.id, "out"))
  become(job, "queued")
  job.ready, job.carried, job.saved_log = now + delay, nil, nil
  recount(job)
  save(job)
  enqueue(job)
end

-- Ends the running attempt, then queues the job again or concludes it.
local function settle(job, ending, reason, max_tries)
  local attempt = end_attempt(job, ending, reason)
  if job.session and in_session.settled(job, attempt) then return end
  local delay = next_try(job, attempt, max_tries)
  local vanished = ending == "lost" or ending == "error"
  if job.cancel and (delay or (vanished and not attempt.began)) then
    conclude(job, "cancelled")
  elseif delay then
    requeue(job, delay)
  elseif vanished then
    conclude(job, unrun(job), reason)
  else
    conclude(job, ending, reason)
  end
end

local function purge(job)
  local id = job.id
  for _, name in ipairs(indexes(job)) do call("ZREM", key("index", name), id) end
  call("ZREM", key("index", "dead"), id)
  call("ZREM", key("expiry"), id)
  if job.archive then call("ZREM", key("archiving", job.archive), id) end
  uncount_job(job)
  if job.key then call("DEL", key("key", job.tenant, job.key)) end
  call("UNLINK", key("job", id), key("job", id, "in"), key("job", id, "out"), key("job", id, "log"))
  if job.stored then call("ZADD", key("sweep"), now, id) end
  local age = now - job.created
  if age < REPEAT_WINDOW then call("SET", key("gone", id), 1, "PX", REPEAT_WINDOW - age) end
end

-- The job as it stands now. Deadlines and `keep` hold even when no reaper runs.
local function current(id)
  local job = load(id)
  if not job then return nil end
  if job.expires and job.expires <= now then
    purge(job)
    return nil
  end
  if job.session and not job.finished then job = in_session.current(job) end
  if job.state == "queued" and job.deadline and job.deadline <= now then
    dequeue(job)
    conclude(job, "expired", "it waited past its queue_timeout")
  end
  return job
end

local function cancel(job)
  -- A carried job that is on its way to a worker runs there already, and only that can stop it.
  local runs = job.carried and not job.held and not job.queue:find("@paused$")
  if job.state == "queued" and not runs then
    dequeue(job)
    conclude(job, "cancelled")
  elseif not job.finished then -- Running, or in a state that only a later release knows.
    job.cancel = true
    save(job)
    local attempt = job.attempts[#job.attempts]
    if attempt then publish(key("wake", attempt.worker), job.id) end
  end
end
