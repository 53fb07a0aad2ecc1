-- Leases up to args.room entries that are due, the oldest first. args.busy counts what this
-- sender has in hand for each "TENANT" and "TENANT RECEIVER"; one at its limit is passed over.
-- If there are none, `wait` says how long until there will be.

local taken, soonest = {}, nil

-- The members of a set that are due. Only so many can be at their limit, so it looks no further.
local function due(set, most)
  local found, members = call("ZRANGE", set, 0, most, "WITHSCORES"), {}
  for i = 1, #found, 2 do
    local time = tonumber(found[i + 1])
    if time > now then
      soonest = math.min(soonest or time, time)
      break
    end
    table.insert(members, found[i])
  end
  return members
end

local function take(tenant, receiver, id)
  local text = call("GET", key("webhook", id))
  local entry = text and cjson.decode(text)
  schedule({ tenant = tenant, receiver = receiver, id = id }, text and now + args.lease)
  -- A later release's entry is left for a sender of that release.
  if not entry or entry.version > 1 then return 0 end
  entry.token, entry.tries, entry.first = args.token, entry.tries + 1, entry.first or now
  call("SET", key("webhook", id), cjson.encode(entry))
  entry.age = now - entry.first
  table.insert(taken, entry)
  return 1
end

for _, tenant in ipairs(due(key("outbox"), args.slots)) do
  local share = math.min(args.room - #taken, args.per_tenant - (args.busy[tenant] or 0))
  for _, receiver in ipairs(share > 0 and due(key("outbox", tenant), args.per_tenant) or {}) do
    local room = math.min(share, args.per_receiver - (args.busy[tenant .. " " .. receiver] or 0))
    if room > 0 then
      for _, id in ipairs(due(key("outbox", tenant, receiver), room - 1)) do
        share = share - take(tenant, receiver, id)
      end
    end
  end
end
return reply({ entries = taken, wait = soonest and soonest - now })
