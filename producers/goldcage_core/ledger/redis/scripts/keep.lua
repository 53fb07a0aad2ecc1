-- Keeps args.record under its name, as args.kind, for the tenant of the attempt args.token at
-- args.job. A name changes hands only when all of its content is in the store.
--
-- args.step is `reserve` before the upload and now and then during it, and then `commit` or `drop`.

local record, kind = args.record, args.kind
local hold, charge = record.id .. ":in", load_charge(record.id)
if charge and charge.kind then return reply({ outcome = "ok", at = charge.at }) end

if args.step == "drop" then
  drop_charge(record.id)
  call("ZADD", key("sweep"), now, hold)
  return reply({ outcome = "ok" })
end

local job = owned(args.job, args.token)
if not job or job.cancel then return reply({ outcome = job and "cancelled" or "stale" }) end
local tenant = job.tenant
local records = key("kept", kind, tenant)

local function too_many()
  return call("HEXISTS", records, record.name) == 0 and call("HLEN", records) >= args.most
end

-- The tenant's cache, the longest unused first, and its bytes.
local function cached()
  local entries, total = {}, 0
  for at, text in ipairs(call("HVALS", key("kept", "cache", tenant))) do
    entries[at] = cjson.decode(text)
    total = total + entries[at].stored
  end
  table.sort(entries, function(a, b) return a.expires < b.expires end)
  return entries, total
end

local function trim_cache(room_for)
  local entries, total = cached()
  for at, entry in ipairs(entries) do
    if #entries - at + 1 < args.most and total + room_for <= args.most_bytes then return end
    forget_kept("cache", tenant, entry.name)
    total = total - entry.stored
  end
end

-- The cache makes way for an image, and nothing makes way for the cache.
local function lack(add)
  local why = lack_to_store(tenant, add, args)
  if not why or kind == "cache" or add.store > (args.max_stored or math.huge) then return why end
  for _, entry in ipairs((cached())) do
    if why ~= "max_stored" and why ~= "store_share" then break end
    forget_kept("cache", tenant, entry.name)
    why = lack_to_store(tenant, add, args)
  end
  return admit(tenant, add)
end

if args.first and not charge then
  if kind == "cache" then trim_cache(record.stored) end
  if too_many() then return reply({ outcome = "too_many" }) end
  local size = math.floor(1.25 * #cjson.encode(record)) + 3 * ENTRY
  charge = { tenant = tenant, redis = size, store = record.stored }
  local why = lack(charge)
  if why then return reply({ outcome = "no_room", detail = why }) end
  fill_store(record.stored)
elseif not charge or tonumber(call("ZSCORE", key("sweep"), hold) or 0) <= now then
  return reply({ outcome = "lapsed" }) -- The sweeper may have begun.
end

if args.step == "reserve" then
  set_charge(record.id, charge, now + STAGED_FOR)
  call("ZADD", key("sweep"), now + STAGED_FOR, hold)
  return reply({ outcome = "ok" })
end

-- Again, as other builds may have finished meanwhile.
if kind == "cache" then trim_cache(record.stored) end
if too_many() then return reply({ outcome = "too_many" }) end
forget_kept(kind, tenant, record.name)
record.at, record.expires = now, args.keep and now + args.keep
call("HSET", records, record.name, cjson.encode(record))
charge.kind, charge.name, charge.at = kind, record.name, now
set_charge(record.id, charge, record.expires or "+inf")
call("ZREM", key("sweep"), hold)
if kind == "image" then
  local reason = ("image '%s' is now %s"):format(record.name, record.digest)
  audit({ event = "published", tenant = tenant, job_id = job.id, reason = reason })
end
return reply({ outcome = "ok", at = now })
