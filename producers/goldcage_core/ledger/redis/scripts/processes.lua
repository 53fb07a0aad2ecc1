-- The records of the unfinished processes of the session args.id, if it is args.tenant's.

local session = current_session(args.id)
if not session or (args.tenant and args.tenant ~= session.tenant) then return reply({}) end
local records = {}
for _, id in ipairs(call("ZRANGE", processes_of(session.id), 0, -1)) do
  table.insert(records, call("GET", key("job", id)) or nil)
end
return reply({ found = true }, records)
