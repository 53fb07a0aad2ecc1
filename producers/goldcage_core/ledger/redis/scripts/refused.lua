-- Queues args.events, which are refusals, for the audit log. args.call makes a repeat known.
-- A refusal costs its tenant nothing, so past a rate they are only counted, or they could fill
-- the log's disk.

local A_MINUTE, REMEMBERED = 100, 1000

local recent = key("audit", "recent")
if call("LPOS", recent, args.call) then return reply({}) end
call("LPUSH", recent, args.call)
call("LTRIM", recent, 0, REMEMBERED - 1)
call("EXPIRE", recent, 60)

for _, event in ipairs(args.events) do
  local rate = key("audit", "rate", event.tenant)
  local lately = call("INCR", rate)
  if lately == 1 then call("EXPIRE", rate, 60) end
  audit(event, lately > A_MINUTE)
end
return reply({})
