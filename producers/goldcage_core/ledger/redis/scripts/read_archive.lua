-- The volume args.volume of a job's archive that is kept in Redis, in its chunks.

local chunks = {}
while true do
  local chunk = call("HGET", key("job", args.id, "out"), "a" .. args.volume .. ":" .. #chunks)
  if not chunk then return reply({}, chunks) end
  table.insert(chunks, chunk)
end
