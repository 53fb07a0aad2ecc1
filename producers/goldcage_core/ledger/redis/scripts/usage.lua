-- Today's number, and the counts of args.tenant, or of all, for the days from args.first to
-- args.last. It stops after a day that fills the page, and `next` is the first that it left.

local counts, day = {}, args.first
while day and day <= args.last and #counts < 500 do
  local tenants = args.tenant and { args.tenant } or call("SMEMBERS", key(USAGE, day))
  for _, tenant in ipairs(tenants) do
    local found = call("HGETALL", key(USAGE, day, tenant))
    if found[1] then table.insert(counts, { day, tenant, found }) end
  end
  day = day + 1
end
return reply({ today = today(), counts = counts, next = day })
