-- A page of the named batches, from args.offset.

local page = call("ZRANGE", key("batches"), args.offset, args.offset + args.limit - 1, "WITHSCORES")
local found = {}
for at = 1, #page, 2 do
  table.insert(found, {
    batch = page[at],
    created = tonumber(page[at + 1]),
    undelivered = call("HLEN", key("batch", page[at], "jobs")),
    counts = call("HGETALL", key("batch", page[at], "counts")),
  })
end
return reply(found)
