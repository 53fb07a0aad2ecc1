-- What callers do with snapshots, by args.step: `find`, `delete`, `list` and `existing`.

if args.step == "existing" then
  local found = {}
  for _, id in ipairs(args.ids) do
    local record = load_snapshot(id)
    if record and (record.expires or math.huge) > now then table.insert(found, id) end
  end
  return reply(found)
end

if args.step == "list" then
  local index, from = key("index", "snapshots", args.tenant), "(" .. (args.before or "+inf")
  local seen = call(
    "ZRANGE", index, from, "-inf", "BYSCORE", "REV", "LIMIT", 0, args.limit + 1, "WITHSCORES"
  )
  local records = {}
  for at = 1, math.min(#seen, 2 * args.limit), 2 do
    local record = load_snapshot(seen[at])
    if record and (record.expires or math.huge) > now then table.insert(records, record) end
  end
  return reply({ records = records, before = #seen > 2 * args.limit and seen[2 * args.limit] or nil })
end

local record = find_snapshot(args.tenant, args.id, args.hidden)
if record and args.step == "delete" then
  drop_snapshot(record.id)
  local reason = "snapshot " .. record.id .. " was deleted"
  audit({ event = "deleted", tenant = args.tenant, session = record.session, reason = reason })
end
return reply(record or false)
