-- Keeps the sweeper from a job's folder in the store for args.hold more (overflow.py).
-- An attempt gives its token. A producer, whose job does not exist yet, gives none.

local entry = args.id .. ":" .. (args.token or "in")

if not args.token then
  -- Once it has run out, the sweeper may have begun, so it is only made due again.
  local lapsed = not args.first and tonumber(call("ZSCORE", key("sweep"), entry) or 0) <= now
  call("ZADD", key("sweep"), lapsed and now or now + args.hold, entry)
  return reply({ outcome = lapsed and "stale" or "ok" })
end

-- A superseded attempt is noted too: it may have written after its job's folder was cleared.
call("ZADD", key("sweep"), now + args.hold, entry)
local job = owned(args.id, args.token)
if not job then return reply({ outcome = "stale" }) end
if not job.stored then
  job.stored, job.version = true, math.max(job.version, 2)
  save(job)
end
return reply({ outcome = "ok" })
