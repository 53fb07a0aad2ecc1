-- Counts a tenant's MCP handles. A handle itself is checked against its session's label.
--
--   mcp:TENANT:handles   a hash, by the digest of a handle's secret, of JSON: `version`, and either
--                        its `session` or, while that is being opened, when its place is `due` back
--
-- Replies with false if there is no place to take.

local places = key("mcp", args.tenant, "handles")

local function is_free(place)
  if not place.session then return place.due <= now end
  local session = current_session(place.session)
  return not session or session.ended
end

local function put(place)
  place.version = 1
  call("HSET", places, args.digest, cjson.encode(place))
  call("PEXPIRE", places, args.keep)
end

call("HDEL", places, args.digest)
if args.op == "fill" then
  put({ session = args.session })
elseif args.op == "take" then
  if call("HLEN", places) >= args.most then
    local all = call("HGETALL", places)
    for i = 1, #all, 2 do
      if is_free(cjson.decode(all[i + 1])) then call("HDEL", places, all[i]) end
    end
  end
  if call("HLEN", places) >= args.most then return reply(false) end
  put({ due = now + args.within })
end
return reply(true)
