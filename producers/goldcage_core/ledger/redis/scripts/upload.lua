-- Counts the upload args.id as args.size bytes of its tenant's quota for args.keep more, and
-- stores the field ARGV[2] with the value ARGV[3]. With args.drop it removes the upload instead.

local tenant, content = args.tenant, key("job", args.id, "file")
local ends, sizes = key("files", tenant), key("files", tenant, "sizes")
local whole = call("HEXISTS", content, "record") == 1

if args.drop then
  if whole then audit({ event = "deleted", tenant = tenant, reason = "an upload was deleted" }) end
  remove_upload(tenant, args.id)
  -- Its hold may have run out, and been swept, while it was still being written.
  if args.stored then call("ZADD", key("sweep"), now, args.id .. ":in") end
  return reply({ outcome = "ok" })
end

for _, id in ipairs(call("ZRANGE", ends, "-inf", now, "BYSCORE", "LIMIT", 0, 1000)) do
  forget_upload(tenant, id)
end
local known = call("ZSCORE", ends, args.id)
if not (known or args.first) then return reply({ outcome = "lapsed" }) end

local more = args.size - tonumber(call("HGET", sizes, args.id) or 0)
local total = tonumber(call("HGET", sizes, "total") or 0)
if total + more > args.quota or not known and call("ZCARD", ends) >= args.most then
  local soonest = call("ZRANGE", ends, 0, 0, "WITHSCORES")[2]
  return reply({ outcome = "quota", free_in = (soonest or now) - now })
end

local charge = load_charge(args.id) or { tenant = tenant, redis = 0, store = 0 }
local fresh = ARGV[2] and call("HEXISTS", content, ARGV[2]) == 0
local add = { redis = fresh and #ARGV[3] or 0, store = args.stored and more or 0 }
local why = (add.redis > 0 or add.store > 0) and admit(tenant, add)
if why then return reply({ outcome = "no_room", detail = why }) end

local expires = now + args.keep
call("HINCRBY", sizes, "total", more)
call("HSET", sizes, args.id, args.size)
call("ZADD", ends, expires, args.id)
local last = call("ZRANGE", ends, -1, -1, "WITHSCORES")[2]
call("PEXPIREAT", ends, last)
call("PEXPIREAT", sizes, last)
if fresh then
  call("HSET", content, ARGV[2], ARGV[3])
  local measured = tonumber(redis.pcall("MEMORY", "USAGE", content, "SAMPLES", 0))
  charge.redis = (measured or charge.redis + add.redis) + 4 * ENTRY
end
call("PEXPIREAT", content, expires)
charge.store = args.stored and args.size or 0
set_charge(args.id, charge, expires)
fill_store(add.store)
if ARGV[2] == "record" and not whole then count_upload(tenant, args.size) end
-- No job has this id, so the sweeper then clears its folder.
if args.stored then call("ZADD", key("sweep"), expires, args.id .. ":in") end
return reply({ outcome = "ok", expires = expires })
