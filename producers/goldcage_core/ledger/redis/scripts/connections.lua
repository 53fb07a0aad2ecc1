-- MCP's connections over HTTP, kept here so that any gateway can serve any request.
--
--   mcp:TENANT            its connections' ids, by last use
--   mcp:TENANT:ID         a hash: `version`, and `held`, the session
--   mcp:TENANT:ID:calls   the last calls, each with its job or with "-" if it was cancelled
--
-- Replies with what the connection holds, or false if the tenant has no such connection.

local index, own = key("mcp", args.tenant), key("mcp", args.tenant, args.id)
local calls = key("mcp", args.tenant, args.id, "calls")

local function forget(id)
  call("DEL", key("mcp", args.tenant, id), key("mcp", args.tenant, id, "calls"))
  call("ZREM", index, id)
end

if args.op == "open" then
  call("HSETNX", own, "version", 1)
  call("HSETNX", own, "held", "")
  -- Clients often leave without a word, so the stalest gives way.
  if call("ZCARD", index) >= args.most and not call("ZSCORE", index, args.id) then
    forget(call("ZRANGE", index, 0, 0)[1])
  end
end

local held = call("HGET", own, "held")
if not held then return reply(false) end
if args.op == "end" then
  forget(args.id)
  return reply(held)
end

call("ZADD", index, now, args.id)
call("PEXPIRE", index, args.keep)
call("PEXPIRE", own, args.keep)
if args.op == "swap" and held == args.old then
  held = args.new
  call("HSET", own, "held", held)
elseif args.op == "note" then
  call("LPUSH", calls, args.note)
  call("LTRIM", calls, 0, 63)
  call("PEXPIRE", calls, args.keep)
  return reply(held, unpack(call("LRANGE", calls, 0, -1)))
end
return reply(held)
