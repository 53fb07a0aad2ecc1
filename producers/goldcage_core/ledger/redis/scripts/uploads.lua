-- The uploads of args.tenant that have not expired.

local ends = call("ZRANGE", key("files", args.tenant), "(" .. now, "+inf", "BYSCORE", "WITHSCORES")
local found = {}
for at = 1, #ends, 2 do
  local size = tonumber(call("HGET", key("files", args.tenant, "sizes"), ends[at])) or 0
  table.insert(found, { id = ends[at], size = size, expires = tonumber(ends[at + 1]) })
end
return reply(found)
