-- Saves the snapshot args.id, by args.step (snapshots/drafts.py):
--
--   begin     makes args.record pending, with references to those of args.packs that still exist
--   add       charges for args.part, of args.size bytes, before it is uploaded
--   seal      notes that all of it is in the store
--   commit    makes it one that can be found, unless the attempt args.token has lost args.job
--   abandon   drops it unless it was committed, and has those of args.parts swept that are nobody's
--   spoil     keeps later saves from referring to args.part, which is damaged
--   disk      says whether the disk with the digest args.id is stored, and keeps it a day more

local id, refs = args.id, key("snapshot-refs")
local record = load_snapshot(id)

local function refer(part)
  if call("SADD", key("snapshot", id, "refs"), part) == 1 then call("HINCRBY", refs, part, 1) end
end

-- Disks belong to no tenant, so only the store's own room bounds them.
local function charge(name, add)
  add.tenant = record.tenant
  if record.tenant == "" then return store_free() < (add.store or 0) and "store" or nil end
  add.moving = record.moving and add.redis + (add.store or 0) or nil
  local why = (record.moving and admit_moving or admit)(record.tenant, add)
  if not why then set_charge(name, add, "+inf") end
  return why
end

local function too_many()
  local index = key("index", "snapshots", record.tenant)
  return not record.hidden and call("ZCARD", index) >= args.most
end

if args.step == "disk" then
  local disk = find_snapshot("", id, true)
  if disk then call("ZADD", key("snapshot-ends"), "GT", now + DAY, disk.id) end
  return reply({ outcome = disk and "ok" or "absent" })
end

if args.step == "spoil" then
  local damaged = load_charge(args.part)
  if damaged and not damaged.kind then
    damaged.damaged = true
    set_charge(args.part, damaged, "+inf")
  end
  if record and record.tenant == "" and record.name then -- So that the disk is stored anew.
    call("HDEL", key("snapshot-names", ""), record.name)
    record.name = nil
    save_snapshot(record)
  end
  return reply({ outcome = "ok" })
end

if args.step == "abandon" then
  if record and record.pending then drop_snapshot(id) end
  -- Its worker may have stood still, and written after the sweeper had been.
  for _, part in ipairs(args.parts) do
    if call("HEXISTS", refs, part) == 0 then call("ZADD", key("sweep"), now, part) end
  end
  return reply({ outcome = "ok" })
end

if record and not record.pending then return reply({ outcome = "ok", record = record }) end

if args.step == "begin" and not record then
  record = args.record
  record.pending, record.stored, record.at = true, 0, now
  -- A durable session keeps its state after the move, so that must be within the quota.
  record.moving = record.moving and not (load_session(record.session) or {}).durable or nil
  if too_many() then return reply({ outcome = "too_many" }) end
  local image = record.image_record
  if image and not load_charge(image.id) then return reply({ outcome = "no_image" }) end
  local disks = {}
  for _, digest in pairs(record.disks) do
    local disk = find_snapshot("", digest, true)
    if not disk then return reply({ outcome = "no_disk", detail = digest }) end
    table.insert(disks, disk.id)
  end
  local size = math.floor(1.25 * #cjson.encode(record)) + 6 * ENTRY + 64 * #args.packs
  local why = charge("snapshot:" .. id, { redis = size })
  if why then return reply({ outcome = "no_room", detail = why }) end
  save_snapshot(record)
  if image then refer(image.id) end
  for _, disk in ipairs(disks) do
    refer(disk)
    call("ZADD", key("snapshot-ends"), "+inf", disk)
  end
end
if not record then return reply({ outcome = "lapsed" }) end

local gone = {}
if args.step == "begin" then
  for _, pack in ipairs(args.packs) do
    local held = load_charge(pack)
    if held and held.tenant == record.tenant and not (held.damaged or held.moving) then
      refer(pack)
    else
      table.insert(gone, pack)
    end
  end
elseif args.step == "add" and call("SISMEMBER", key("snapshot", id, "refs"), args.part) == 0 then
  local why = charge(args.part, { redis = 3 * ENTRY, store = args.size })
  if why then return reply({ outcome = "no_room", detail = why }) end
  fill_store(args.size)
  refer(args.part)
  record.stored = record.stored + args.size
  save_snapshot(record)
elseif args.step == "seal" then
  record.sha256, record.size = args.sha256, args.size
  save_snapshot(record)
elseif args.step == "commit" then
  local job = args.job and owned(args.job, args.token)
  if args.job and (not job or job.cancel) then return reply({ outcome = "stale" }) end
  if too_many() then return reply({ outcome = "too_many" }) end
  local is_disk = record.tenant == ""
  local twin = is_disk and find_snapshot("", args.named, true)
  if twin then return reply({ outcome = "ok", record = twin }) end
  if not commit_snapshot(id, not is_disk and now + args.keep or nil, args.named) then
    return reply({ outcome = "lapsed" })
  end
  -- A disk has no `expires`, as it lasts for as long as any snapshot refers to it.
  if is_disk then call("ZADD", key("snapshot-ends"), now + DAY, id) end
  return reply({ outcome = "ok", record = load_snapshot(id) })
end
call("ZADD", key("snapshot-ends"), now + STAGED_FOR, id)
return reply({ outcome = "ok", gone = gone, record = args.step == "seal" and record or nil })
