-- Sessions. A job opens one, and has the same id. The attempt that succeeds goes on holding it:
-- that token fences it, and that worker's heartbeat renews it. Its steps are jobs too. Only the
-- first unfinished one is ever queued, on the queue of that worker. Its processes go to that queue
-- as they come. A holder may let it go (_pauses.lua), and another take it up (_resumes.lua).
--
-- An earlier release's scripts know nothing of pauses, and judge by `lease`, `idle` and `lifetime`.
-- So a paused session's lease is the time for which it is kept, it still names its last worker, and
-- those spans are stretched by what does not count. The true ones are in `given`.
--
--   session:ID            the record, as JSON (sessions/records.py)
--   session:ID:steps      its unfinished steps, in order
--   session:ID:processes  its unfinished processes, in order
--   session-timers        session ids by when each must next be looked at
--   index:sessions:NAME   session ids by order of making, for listing and counting
--   steps:RISK            all unfinished steps, for counting

local pauses = {}

-- One table for each session in a run, as the end of a job changes its session beneath the caller.
local sessions_read = {}

local function load_session(id)
  local text = not sessions_read[id] and call("GET", key("session", id))
  if text then sessions_read[id] = cjson.decode(text) end
  return sessions_read[id]
end

local function set_spans(session)
  session.given = session.given or { idle = session.idle, lifetime = session.lifetime }
  local stands = session.paused and session.keep + DAY or 0
  session.lifetime = session.given.lifetime + (session.paused_for or 0) + stands
  local never = session.paused or session.on_idle == "pause"
  session.idle = session.given.idle + (never and session.lifetime or 0)
end

-- Nil while it is busy.
local function idle_since(session)
  local busy = session.unfinished > 0 or (session.timed or 0) > 0 or session.in_use
  return not busy and session.active or nil
end

-- When a live session ends if nothing happens, in what state, and why.
local function fate(session)
  if session.state == "opening" then
    return session.created + DAY, "expired", "no worker opened it within a day"
  end
  if session.paused then
    return session.lease, "expired", ("it was paused for %.10g s"):format(session.keep / 1000)
  end
  local given = session.given or session
  local at, state, why = session.lease, "lost", "its worker stopped renewing its lease"
  local function sooner(since, span, wording)
    if since + span > at then return end
    at, state, why = since + span, "expired", wording:format(span / 1000)
  end
  local began = session.opened + (session.paused_for or 0)
  sooner(began, given.lifetime, "it reached its lifetime of %g s")
  if session.deadline_at and session.on_deadline ~= "pause" then
    sooner(session.deadline_at - session.deadline, session.deadline, "it reached its deadline of %g s")
  end
  if idle_since(session) and session.on_idle ~= "pause" then
    sooner(session.active, given.idle, "it was idle for %g s")
  end
  return at, state, why
end

local function save_session(session)
  sessions_read[session.id] = session
  call("SET", key("session", session.id), cjson.encode(session))
  local due = session.ended and session.ended + DAY or fate(session)
  call("ZADD", key("session-timers"), due, session.id)
end

local function processes_of(session_id)
  return key("session", session_id, "processes")
end

local function session_indexes(session)
  local names = { "all", "tenant:" .. session.tenant, "state:" .. session.state }
  if not session.ended then
    table.insert(names, "state:live")
    table.insert(names, "live:" .. session.tenant)
  end
  if session.paused then
    table.insert(names, "state:paused")
  elseif session.state == "open" then
    table.insert(names, "open:" .. session.risk)
    table.insert(names, "worker:" .. session.worker)
  end
  return names
end

local function index_session(session)
  for _, name in ipairs(session_indexes(session)) do
    call("ZADD", key("index", "sessions", name), session.seq, session.id)
  end
end

local function unindex_session(session)
  for _, name in ipairs(session_indexes(session)) do
    call("ZREM", key("index", "sessions", name), session.id)
  end
end

-- The status and reason of a job that its session's end cut short.
local function cut_short(job, session)
  local status = unrun(job)
  if session.state == "closed" then
    status = "cancelled"
  elseif session.state == "expired" then
    status = status == "lost" and "timed_out" or "expired"
  end
  local what = session.state == "expired" and "expired" or "was " .. session.state
  return status, "its session " .. what .. (session.why and ": " .. session.why or "")
end

-- Has the worker that held it look at once at how its lease stands.
local function dismiss_holder(session)
  if session.holder then call("DEL", key("holder", session.holder)) end
  if session.worker then publish(key("wake", session.worker), session.holder or session.id) end
end

-- Drops all that an ended session kept in order to resume. The caller saves it.
local function forget_state(session)
  if session.saved then drop_snapshot(session.saved) end
  forget_copy(session.snapshot, session.id)
  if session.own_image then drop_snapshot(session.id) end -- Its hold on that image.
  call("DEL", key("session", session.id, "in"), key("annotations", session.id))
  call("SREM", key("annotated"), session.id)
  call("ZREM", key("index", "sessions", "state:paused"), session.id)
  call("ZREM", key("resuming"), session.id)
  session.saved, session.paused, session.resume, session.resuming = nil, nil, nil, nil
  if session.given then set_spans(session) end
end

-- The only way to an ended session.
local function end_session(session, state, why)
  if session.ended then return end
  local steps = key("session", session.id, "steps")
  local ids = call("ZRANGE", steps, 0, -1)
  if session.state == "opening" then table.insert(ids, session.id) end
  table.insert(ids, session.resume)
  for _, id in ipairs(call("ZRANGE", processes_of(session.id), 0, -1)) do table.insert(ids, id) end
  call("DEL", steps, processes_of(session.id))
  local addresses = key("session", session.id, "addresses")
  for _, digest in ipairs(call("ZRANGE", addresses, 0, -1)) do call("DEL", key("address", digest)) end
  call("DEL", addresses)
  if session.paused then -- No worker is there to write this.
    audit({
      event = "session_ended", tenant = session.tenant, risk = session.risk, session = session.id,
      session_state = state, reason = why and why:match("^[^:]*"), -- The rest may quote its caller.
    })
  end
  unindex_session(session)
  session.state, session.why, session.ended = state, why, now
  session.last_token, session.token, session.unfinished = session.token, nil, 0
  forget_state(session)
  index_session(session)
  save_session(session)
  -- Its record outlasts its jobs, which may be deleted.
  local size = math.floor(1.25 * #cjson.encode(session)) + 8 * ENTRY
  set_charge("session:" .. session.id, { tenant = session.tenant, redis = size }, now + DAY)

  for _, id in ipairs(ids) do
    local job = load(id)
    if job and job.state == "queued" then
      dequeue(job)
      conclude(job, cut_short(job, session))
    elseif job and job.state == "running" and not job.cancel then
      job.cut = true
      cancel(job)
    end
  end
  dismiss_holder(session)
end

-- A worker that is gone writes no entry with its session's figures.
local function audit_unreported_session(session)
  audit({
    event = "unreported", tenant = session.tenant, risk = session.risk, session = session.id,
    used = used_lately(session),
  })
end

-- An earlier release's scripts end a session, and leave what they do not know of.
local function clear_up_after_earlier_release(session)
  forget_state(session)
  save_session(session)
  for _, id in ipairs(call("ZRANGE", processes_of(session.id), 0, -1)) do
    local job = load(id)
    if job and job.state == "queued" then
      dequeue(job)
      conclude(job, cut_short(job, session))
    end
  end
end

local function remove_session(session)
  clear_up_after_earlier_release(session)
  unindex_session(session)
  sessions_read[session.id] = nil
  call("DEL", key("session", session.id), processes_of(session.id))
  call("ZREM", key("session-timers"), session.id)
  drop_charge("session:" .. session.id)
end

-- The session as it stands now. Its lifetimes and its lease hold even when no reaper runs.
-- Nobody can send a step while Redis is away, so idleness is judged as leases are.
local function current_session(id)
  local session = load_session(id)
  if not session then return nil end
  if not session.ended then
    local at, state, why = fate(session)
    if at > lease_clock() then return session end
    if state == "lost" then
      audit_unreported_session(session)
      pauses.lose(session, why)
    else
      end_session(session, state, why)
    end
  elseif session.ended + DAY <= now then
    remove_session(session)
    return nil
  elseif session.saved then
    clear_up_after_earlier_release(session)
  end
  return session
end

local function create_session(session, opener)
  session.id, session.tenant, session.seq = opener.id, opener.tenant, opener.seq
  session.risk, session.queue, session.labels = opener.risk, opener.queue, opener.labels
  session.own_image, session.snapshot = opener.own_image, opener.snapshot
  session.max_keep = opener.max_keep
  session.state, session.created, session.steps, session.unfinished = "opening", now, 0, 0
  index_session(session)
  save_session(session)
end

-- An earlier release's scripts end a queued process and leave it on its session's list.
local function forget_ended_processes(session)
  local name, forgot = processes_of(session.id), false
  for _, id in ipairs(call("ZRANGE", name, 0, -1)) do
    if call("SISMEMBER", key("unfinished", session.tenant), id) == 0 then
      forgot = call("ZREM", name, id)
    end
  end
  if not forgot then return end
  session.timed = 0
  for _, id in ipairs(call("ZRANGE", name, 0, -1)) do
    if (load(id) or {}).timed then session.timed = session.timed + 1 end
  end
  save_session(session)
end

-- Renews the session that `token` holds, and gives the verdict. `id` is that of the holder's job.
-- One that is `in_use` is not idle until a renewal says otherwise, as its `idle` may be shorter
-- than the time between two.
local function renew_session(id, token, ends, used, in_use)
  local session = current_session(call("GET", key("holder", id)) or id)
  if not session or session.token ~= token then return "stale" end
  local timed = (session.timed or 0) > 0
  if timed then forget_ended_processes(session) end
  -- An earlier release's scripts go by `active` alone.
  if in_use or session.in_use or timed then session.active = now end
  session.lease, session.in_use = ends, in_use
  count_used(session, session, used)
  save_session(session)
  -- An unfinished step would resume it at once.
  local due = session.on_deadline == "pause" and session.unfinished == 0 and session.deadline_at
  if due and due <= lease_clock() then return "deadline" end
  local since = session.on_idle == "pause" and idle_since(session)
  return since and since + session.given.idle <= lease_clock() and "pause" or "ok"
end
