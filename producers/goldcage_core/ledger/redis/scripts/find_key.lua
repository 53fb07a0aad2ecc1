-- The record of the key args.id (keys.py), until it expires. With args.signin, only while that
-- sign-in lasts, and with args.token, only while args.subject has that. A use is noted in
-- apikeys:used, unless one was within args.every milliseconds.

if args.signin and call("GET", key("signin", args.signin)) ~= args.id then return reply({}) end
if args.token and call("HGET", key("annotations", args.subject), "token:" .. args.id) ~= args.token then
  return reply({})
end
local stored = call("HGET", key("apikeys"), args.id)
if not stored then return reply({}) end
local record = cjson.decode(stored)
if record.expires and record.expires <= now then return reply({}) end

if not record.revoked and (args.signin or args.token or record.sha256 == args.sha256) then
  local used = tonumber(call("HGET", key("apikeys", "used"), args.id)) or 0
  -- A Redis that takes no writes must still let an operator in.
  if now - used >= args.every then redis.pcall("HSET", key("apikeys", "used"), args.id, now) end
end
return reply({ left = record.expires and record.expires - now }, stored)
