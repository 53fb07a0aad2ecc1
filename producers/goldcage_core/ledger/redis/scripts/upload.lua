-- Counts the upload args.id as args.size bytes of its tenant's quota for args.keep more, and
-- stores the field ARGV[2] with the value ARGV[3]. With args.drop it removes the upload instead.

local content = key("job", args.id, "file")
local ends, sizes = key("files", args.tenant), key("files", args.tenant, "sizes")

local function forget(id)
  call("HINCRBY", sizes, "total", 0 - tonumber(call("HGET", sizes, id) or 0))
  call("HDEL", sizes, id)
  call("ZREM", ends, id)
end

if args.drop then
  if call("ZSCORE", ends, args.id) then forget(args.id) end
  call("UNLINK", content)
  if args.stored then call("ZADD", key("sweep"), now, args.id .. ":in") end
  return reply({ outcome = "ok" })
end

for _, id in ipairs(call("ZRANGE", ends, "-inf", now, "BYSCORE", "LIMIT", 0, 1000)) do
  forget(id)
end
local known = call("ZSCORE", ends, args.id)
if not (known or args.first) then return reply({ outcome = "lapsed" }) end

local more = args.size - tonumber(call("HGET", sizes, args.id) or 0)
local total = tonumber(call("HGET", sizes, "total") or 0)
if total + more > args.quota or not known and call("ZCARD", ends) >= args.most then
  local soonest = call("ZRANGE", ends, 0, 0, "WITHSCORES")[2]
  return reply({ outcome = "quota", free_in = (soonest or now) - now })
end
if ARGV[2] and not make_room(args.tenant, #ARGV[3], args.max_memory) then
  return reply({ outcome = "memory_full" })
end

local expires = now + args.keep
call("HINCRBY", sizes, "total", more)
call("HSET", sizes, args.id, args.size)
call("ZADD", ends, expires, args.id)
local last = call("ZRANGE", ends, -1, -1, "WITHSCORES")[2]
call("PEXPIREAT", ends, last)
call("PEXPIREAT", sizes, last)
if ARGV[2] then call("HSET", content, ARGV[2], ARGV[3]) end
call("PEXPIREAT", content, expires)
-- No job has this id, so the sweeper then clears its folder.
if args.stored then call("ZADD", key("sweep"), expires, args.id .. ":in") end
return reply({ outcome = "ok", expires = expires })
