-- Webhooks that are yet to be delivered. An entry has all that its sender needs, so it
-- outlives its job.
--
--   webhook:ID               the entry of job ID, as JSON (outbox.py)
--   outbox:TENANT:RECEIVER   job ids, by when each falls due or its lease ends
--   outbox:TENANT, outbox    receivers and tenants, by the earliest of those times
--   outbox-totals            how many are pending, delivered and failed
--   signing                  each tenant's secrets (signing.lua)

-- Sets when an entry is next due. With no time, takes it off the schedule.
local function schedule(entry, due)
  local function rank(set, member, below)
    local first = call("ZRANGE", below, 0, 0, "WITHSCORES")[2]
    if first then call("ZADD", set, first, member) else call("ZREM", set, member) end
  end
  local receivers = key("outbox", entry.tenant)
  local entries = key("outbox", entry.tenant, entry.receiver)
  if due then call("ZADD", entries, due, entry.id) else call("ZREM", entries, entry.id) end
  rank(receivers, entry.receiver, entries)
  rank(key("outbox"), entry.tenant, receivers)
end

-- The last attempt's exit code, if the job ended as that did.
local function exit_code_of(job)
  if job.archived then return job.exit_code end
  local last = job.attempts[#job.attempts]
  return last and last.ending == job.state and last.exit_code or nil
end

-- Asks for a finished job's webhook to be sent. The caller saves the job.
local function announce(job)
  local entry = {
    version = 1,
    id = job.id,
    tenant = job.tenant,
    url = job.webhook,
    receiver = job.webhook:lower():match("^%a+://([^/?#]*)") or "",
    status = job.state,
    exit_code = exit_code_of(job),
    risk = job.risk,
    key = job.key,
    labels = job.labels,
    finished = job.finished,
    traceparent = job.trace.traceparent,
    tries = 0,
  }
  if call("EXISTS", key("webhook", job.id)) == 0 then
    call("HINCRBY", key("outbox-totals"), "pending", 1)
  end
  call("SET", key("webhook", job.id), cjson.encode(entry))
  schedule(entry, now)
  job.delivery = { state = "pending", tries = 0, at = now }
  publish(key("wake", "outbox"), "due")
end
