-- Lends args.worker some events to write, from each line in turn. They stay in Redis until it
-- comes back with their number as args.written. If it does not, they go to another worker.
-- With args.leaving, it wants no more.

local LOAN, MOST, A_TURN = 30000, 200, 20

local name, state, lines = key("audit", "taken"), key("audit", "state"), key("audit", "lines")
local text = call("GET", name)
local taken = text and cjson.decode(text)
if taken and taken.number == args.written then
  call("DEL", name)
  taken = nil
end
if args.leaving or (taken and taken.worker ~= args.worker and taken.ends > now) then
  return reply({})
end

local function take_turn(line, events)
  local waiting = key("audit", "line", line)
  local found = call("LPOP", waiting, A_TURN) or {}
  for _, each in ipairs(found) do table.insert(events, cjson.decode(each)) end
  call("HINCRBY", state, "waiting", 0 - #found)

  local omitted = tonumber(call("HGET", key("audit", "omitted"), line))
  if omitted then
    call("HDEL", key("audit", "omitted"), line)
    local kind, tenant = line:match("^(.-):(.*)$")
    table.insert(events, {
      event = "omitted", tenant = tenant, of = kind, count = omitted,
      at = now, serial = call("HINCRBY", state, "serial", 1),
    })
  end

  if call("EXISTS", waiting) == 0 then return call("ZREM", lines, line) end
  local last = call("ZRANGE", lines, -1, -1, "WITHSCORES")[2]
  call("ZADD", lines, last + 1, line)
end

if not taken then
  local events = {}
  while #events < MOST do
    local line = call("ZRANGE", lines, 0, 0)[1]
    if not line then break end
    take_turn(line, events)
  end
  if not events[1] then return reply({}) end
  -- With the time, as a Redis that lost its data gives the same serials again.
  taken = { number = now .. "-" .. events[1].serial, events = events }
end
taken.worker, taken.ends = args.worker, now + LOAN
call("SET", name, cjson.encode(taken))
return reply({ number = taken.number, events = taken.events })
