-- Gives those of args.names that args.tenant keeps as args.kind. With args.keep they last that
-- much longer. With args.forget they are removed.

local kind, tenant, found = args.kind, args.tenant, {}
for _, name in ipairs(args.names) do
  local record = find_kept(kind, tenant, name)
  if record and args.forget then
    forget_kept(kind, tenant, name)
    if kind == "image" then
      audit({ event = "deleted", tenant = tenant, reason = "image '" .. name .. "' was deleted" })
    end
  elseif record and args.keep then
    record.expires = now + args.keep
    call("HSET", key("kept", kind, tenant), name, cjson.encode(record))
    call("ZADD", key("charge-ends"), "XX", record.expires, record.id)
  end
  found[#found + 1] = record
end
return reply(found)
