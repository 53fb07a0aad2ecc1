-- Stores the new key args.new, which may last args.lasts, or revokes the key args.id, or ends its
-- sign-in args.signin. Every gateway is told of an ending, as it may have requests open under it.

local function tell_gateways()
  -- A cluster's node can list only its own subscribers.
  if clustered() then return publish(key("wake", "gateways"), "key:" .. args.id) end
  local channels = redis.pcall("PUBSUB", "CHANNELS", key("wake", "gateway-*"))
  for _, channel in ipairs(channels) do publish(channel, "key:" .. args.id) end
end

if args.new then
  args.new.created = now
  args.new.expires = args.lasts and now + args.lasts
  call("HSETNX", key("apikeys"), args.id, cjson.encode(args.new))
elseif args.signin then
  call("DEL", key("signin", args.signin))
  tell_gateways()
else
  local stored = call("HGET", key("apikeys"), args.id)
  if not stored then return reply({}) end
  local record = cjson.decode(stored)
  record.revoked = record.revoked or now
  call("HSET", key("apikeys"), args.id, cjson.encode(record))
  tell_gateways()
end
return reply({}, call("HGET", key("apikeys"), args.id))
