-- Counts what tenants use, in whole numbers so that sums are exact (usage.py).
--
--   usage:v1:DAY          the tenants that used anything on that day, in UTC days since 1970
--   usage:v1:DAY:TENANT   a hash of counts, by RISK:FIGURE. Uploads have an empty risk
--
-- A worker reports running totals, and the attempt or session keeps the highest as `used`. Only
-- the rise is counted, so a report that is repeated or overtaken adds nothing. What is carried on
-- by another worker keeps its totals until then as `earlier`, since each worker counts from zero.

local USAGE = "usage:v1"

-- _audit.lua fills it in.
local audit
local tenants_today

local function today()
  return math.floor(now / 86400000)
end

local function count(tenant, risk, figures)
  if not next(figures) then return end
  tenants_today = tenants_today or key(USAGE, today())
  local counts = tenants_today .. ":" .. tenant
  for figure, amount in pairs(figures) do
    increase("HINCRBY", counts, risk .. ":" .. figure, amount)
  end
  if memo[counts] then return end
  if call_on("SADD", tenants_today, tenant) == 1 then
    local kept = 400 * 86400 -- KEPT_DAYS, in contract/usage_report.py
    call_on("EXPIRE", tenants_today, kept)
    call_on("EXPIRE", counts, kept)
  end
  note(counts, true)
end

local function copied(totals)
  return totals and cjson.decode(cjson.encode(totals))
end

-- What an attempt or a session has used on its last worker.
local function used_lately(user)
  local used = copied(user.used)
  for figure, total in pairs(user.earlier or {}) do
    if figure ~= "peak_bytes" then used[figure] = used[figure] - total end
  end
  return used
end

-- Takes the totals of an attempt of `owner`, or of a session, which is its own owner.
-- Says whether any rose, and then the caller saves the owner.
local function count_used(owner, user, totals)
  local used, rise, rose = user.used or {}, {}, false
  for figure, total in pairs(totals or {}) do
    local before = used[figure] or 0
    if user.earlier and figure ~= "peak_bytes" then total = total + (user.earlier[figure] or 0) end
    if total > before then
      used[figure], rose = total, true
      if figure ~= "peak_bytes" then rise[figure] = total - before end
    end
  end
  if rose then user.used = used end
  count(owner.tenant, owner.risk, rise)
  return rose
end

-- The caller saves the job.
local function count_submit(job, bytes)
  job.input_bytes = bytes
  count(job.tenant, job.risk, { jobs = 1, stored_bytes = bytes })
end

local function count_upload(tenant, bytes)
  if bytes > 0 then count(tenant, "", { stored_bytes = bytes }) end
  audit({ event = "uploaded", tenant = tenant, used = { stored_bytes = bytes } })
end

-- No worker's entry has the figures of an attempt that ended without its report.
local function audit_unreported(job, number)
  audit({
    event = "unreported", tenant = job.tenant, risk = job.risk, job_id = job.id,
    session = job.session, attempt = number, used = used_lately(job.attempts[number]),
  })
end

local function count_attempt(job, attempt)
  if not job.resumes then count(job.tenant, job.risk, { attempts = 1 }) end
  if not attempt.reported then audit_unreported(job, #job.attempts) end
end
