-- Keeps the sweeper from a job's folder in the store for args.hold more (overflow.py).
-- An attempt gives its token, and args.size, the bytes that it will then have put there. A producer,
-- whose job does not exist yet, gives neither.

local entry = args.id .. ":" .. (args.token or "in")

if not args.token then
  -- Once it has run out, the sweeper may have begun, so it is only made due again.
  local lapsed = not args.first and tonumber(call("ZSCORE", key("sweep"), entry) or 0) <= now
  call("ZADD", key("sweep"), lapsed and now or now + args.hold, entry)
  call("ZADD", key("charge-ends"), "XX", now + STAGED_FOR, "in:" .. args.id)
  return reply({ outcome = lapsed and "stale" or "ok" })
end

-- A superseded attempt is noted too: it may have written after its job's folder was cleared.
call("ZADD", key("sweep"), now + args.hold, entry)
local job = owned(args.id, args.token)
if not job then return reply({ outcome = "stale" }) end
local attempt = job.attempts[#job.attempts]
local more = math.max(0, args.size - (attempt.in_store or 0))
local why = more > 0 and store_lack(holding(job.tenant), more)
if why then return reply({ outcome = "full" }) end
job.stored, job.version = true, math.max(job.version, 2)
attempt.in_store = (attempt.in_store or 0) + more
count_job(job, job.bytes, (job.store_bytes or 0) + more)
fill_store(more)
save(job)
return reply({ outcome = "ok" })
