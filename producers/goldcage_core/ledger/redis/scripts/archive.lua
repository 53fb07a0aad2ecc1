-- Cuts the job args.id down to a stub, as its archive is written: args.size bytes in the store, or
-- args.staged fields under upload:ID. With args.again, it is due again after so long instead.

-- All that a stub keeps. It is what lists, keys, batches, webhooks and expiry need.
local KEPT = {
  "id", "state", "tenant", "risk", "kind", "digest", "labels", "key", "seq", "created", "finished",
  "expires", "keep", "error", "dead", "parent", "child", "session", "op", "pinned", "mapped",
  "webhook", "delivery", "stored", "bytes", "store_bytes", "pid", "terminal",
}

local id, staged = args.id, key("upload", args.id)
local job = current(id)

local function answer(outcome)
  call("UNLINK", staged)
  drop_charge("in:" .. id)
  return reply({ outcome = outcome })
end

if not job then
  if args.size then call("ZADD", key("sweep"), now, id .. ":archive") end
  call("ZADD", key("sweep"), "XX", now, id .. ":archive")
  return answer("gone")
end
if job.archived then return answer("ok") end
local due = key("archiving", job.archive)
-- It may have changed since it was read: by a delivery, or as Redis lost its last writes.
local changed = job.finished ~= args.finished or (job.emptied or false) ~= args.emptied
if args.again or changed or (args.staged and call("HLEN", staged) ~= args.staged) then
  call("ZADD", due, "XX", now + (args.again or 0), id)
  return answer("again")
end

local last = job.attempts[#job.attempts]
local stub = { version = 3, tries = #job.attempts, exit_code = exit_code_of(job) }
for _, field in ipairs(KEPT) do stub[field] = job[field] end
-- By its token, a worker that repeats its finish knows that it was heard.
stub.archived = last and last.reported and last.token or ""
stub.trace = job.webhook and job.trace

call("UNLINK", key("job", id, "in"), key("job", id, "out"), key("job", id, "log"))
if args.staged then
  call("RENAME", staged, key("job", id, "out"))
  call("PERSIST", key("job", id, "out"))
  stub.in_redis = true
else
  call("ZREM", key("sweep"), id .. ":archive", id .. ":in", id .. ":" .. stub.archived)
  fill_store(args.size)
end
call("ZREM", due, id)
for _, name in ipairs(indexes(job)) do call("ZREM", key("index", name), id) end
for _, name in ipairs(indexes(stub)) do call("ZADD", key("index", name), stub.seq, id) end
save(stub)
recount(stub, (stub.store_bytes or 0) + (args.size or 0))
save(stub)
resize_spare(stub)
return answer("ok")
