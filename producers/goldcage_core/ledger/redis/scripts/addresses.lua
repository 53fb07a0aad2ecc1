-- The address whose digest is args.sha256, while it is in force (access/addresses.py). With
-- args.new, it is stored first, to last args.lasts, unless its session has args.most already.
--
--   address:HASH           the record, as JSON
--   session:ID:addresses   the digests of a session's, by when each expires
--   previews               where gateways serve them

local name = key("address", args.sha256)
local stored = call("GET", name)
local address = stored and cjson.decode(stored) or args.new
local session = address and current_session(address.session)
if not session or session.ended then return reply({}) end

if not stored then
  local index = key("session", session.id, "addresses")
  call("ZREMRANGEBYSCORE", index, "-inf", now)
  if call("ZCARD", index) >= args.most then
    return reply({ wait = call("ZRANGE", index, 0, 0, "WITHSCORES")[2] - now })
  end
  address.expires = now + args.lasts
  call("SET", name, cjson.encode(address), "PX", args.lasts)
  call("ZADD", index, address.expires, args.sha256)
  if call("PTTL", index) < args.lasts then call("PEXPIRE", index, args.lasts) end
end

local ends = address.expires
if address.key_id and not args.new then
  local maker = cjson.decode(call("HGET", key("apikeys"), address.key_id) or '{"revoked":1}')
  if maker.revoked then return reply({}) end
  ends = math.min(ends, maker.expires or ends)
end
if ends <= now and not args.new then return reply({}) end
return reply({ address = address, session = session, left = ends - now })
