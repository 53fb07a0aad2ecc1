-- Events on their way to the audit log, which only workers write (audit_queue.py).
--
--   audit:line:EVENT:TENANT   a list of that tenant's waiting events of that kind, as JSON
--   audit:lines               the lines that have events, or a count of some, by their last turn
--   audit:omitted             by line, how many events found no room
--   audit:state               a hash: `version`; `waiting`, in all lines; `serial`, the last given
--   audit:taken               the events that a worker is writing (audit_take.lua)
--   audit:recent, audit:rate:TENANT   the latest calls, and this minute's refusals (refused.lua)

-- Once many wait, only a short line grows. So a flood costs only its own tenant's events of its
-- own kind. With `omit`, the event is only counted.
function audit(event, omit)
  local MANY, SHORT = 10000, 100
  local line, state = event.event .. ":" .. event.tenant, key("audit", "state")
  local events = key("audit", "line", line)
  call("ZADD", key("audit", "lines"), "NX", now, line)
  local crowded = (tonumber(call("HGET", state, "waiting")) or 0) >= MANY
  if omit or (crowded and call("LLEN", events) >= SHORT) then
    call("HINCRBY", key("audit", "omitted"), line, 1)
    return
  end
  call("HSETNX", state, "version", 1)
  call("HINCRBY", state, "waiting", 1)
  event.at, event.serial = now, call("HINCRBY", state, "serial", 1)
  call("RPUSH", events, cjson.encode(event))
end
