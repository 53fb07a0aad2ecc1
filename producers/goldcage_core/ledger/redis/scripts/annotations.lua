-- The annotations of args.subject (access/annotations.py), after any change that args asks for.
-- A subject is a live session, or with args.lasts anything of args.tenant's that lasts so long.
-- With args.cursor, it gives a page of all live sessions' tokens instead.
--
--   annotations:ID     a hash of them
--   annotated          the sessions that have any
--   annotated:TENANT   its other subjects, by when each expires

local function matching(subject, start)
  local name, found = key("annotations", subject), {}
  for _, field in ipairs(call("HKEYS", name)) do
    if field:sub(1, #start) == start then found[field] = call("HGET", name, field) end
  end
  return found
end

if args.cursor then
  local cursor, ids = unpack(call("SSCAN", key("annotated"), args.cursor, "COUNT", 500))
  local found = {}
  for _, id in ipairs(ids) do found[id] = matching(id, args.start) end
  return reply({ cursor = cursor, found = found })
end

local name = key("annotations", args.subject)
if args.put and args.lasts then
  local index = key("annotated", args.tenant)
  call("ZREMRANGEBYSCORE", index, "-inf", now)
  if not call("ZSCORE", index, args.subject) and call("ZCARD", index) >= args.most_subjects then
    return reply({ full = true })
  end
  call("ZADD", index, now + args.lasts, args.subject)
  if call("PTTL", index) < args.lasts then call("PEXPIRE", index, args.lasts) end
elseif args.put then
  local session = current_session(args.subject)
  if not session or session.ended then return reply({}) end
  call("SADD", key("annotated"), args.subject)
end

for field, value in pairs(args.put or {}) do
  local there = call("HEXISTS", name, field) == 1
  if not there and call("HLEN", name) >= args.most then return reply({ full = true }) end
  if not (there and args.keep_first) then call("HSET", name, field, value) end
end
if args.lasts then call("PEXPIRE", name, args.lasts) end
if args.remove then call("HDEL", name, args.remove) end
return reply({ found = args.start and matching(args.subject, args.start) or {} })
