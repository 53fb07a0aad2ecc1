-- Snapshots, and what they refer to in the store (snapshots/records.py).
--
--   snapshot:ID             the record, as JSON. It is `pending` until it is committed
--   snapshot:ID:refs        the ids of all that it refers to
--   snapshot:ID:copies      sessions that were opened from it, and have not been saved since
--   snapshot-refs           by id, how many snapshots refer to it
--   snapshot-ends           snapshots by when each expires, or lapses if it is pending
--   snapshot-names:TENANT   a hash of ids by name
--   index:snapshots, index:snapshots:TENANT   those that callers see, by order of making
--   index:saved:TENANT      the hidden ones, which are sessions' saved states
--
-- A snapshot refers to its manifest and its packs. Each has a charge and a folder in the store,
-- both under its own id, which go with the last reference. It may also refer to its tenant's image,
-- and to disks. A disk is kept as a hidden snapshot of the tenant "", named by its digest.

local function load_snapshot(id)
  local text = call("GET", key("snapshot", id))
  return text and cjson.decode(text) or nil
end

local function save_snapshot(record)
  call("SET", key("snapshot", record.id), cjson.encode(record))
end

-- A tenant's snapshot, by its id or its name. With `hidden`, saved states are found too.
local function find_snapshot(tenant, id_or_name, hidden)
  local record = load_snapshot(id_or_name)
  if not record or record.tenant ~= tenant then
    local id = call("HGET", key("snapshot-names", tenant), id_or_name)
    record = id and load_snapshot(id)
  end
  if not record or record.pending or (record.hidden and not hidden) then return nil end
  return (record.expires or math.huge) > now and record or nil
end

-- Whether a live session's first save may yet refer to this snapshot's packs.
local function has_copies(id)
  local copies = key("snapshot", id, "copies")
  while true do
    local copy = call("SRANDMEMBER", copies)
    if not copy then return false end
    local session = call("GET", key("session", copy))
    if session and not cjson.decode(session).ended then return true end
    call("SREM", copies, copy) -- An earlier release's scripts ended it.
  end
end

-- Takes back a removed snapshot's references. What nothing else needs is swept after `delay`.
local function drop_references(id, delay)
  local DISK_OUTLASTS = 86400 * 1000
  for _, part in ipairs(call("SMEMBERS", key("snapshot", id, "refs"))) do
    local others = call("HINCRBY", key("snapshot-refs"), part, -1)
    -- A disk has the id of its manifest, to which it refers itself.
    if others == 1 and call("EXISTS", key("snapshot", part)) == 1 then
      call("ZADD", key("snapshot-ends"), now + DISK_OUTLASTS, part)
    elseif others <= 0 then
      call("HDEL", key("snapshot-refs"), part)
      if not (load_charge(part) or {}).kind then -- Unless it is an image that has its name.
        drop_charge(part)
        call("ZADD", key("sweep"), now + delay, part)
      end
    end
  end
  call("DEL", key("snapshot", id, "refs"))
  drop_charge("snapshot:" .. id)
  call("ZREM", key("snapshot-ends"), id)
end

-- Removes a snapshot, pending or not, and gives its record if there was one. Its content stays
-- for as long as it has copies, so that they share it rather than each store it again.
local function drop_snapshot(id, delay)
  local record = load_snapshot(id)
  if record then
    call("DEL", key("snapshot", id))
    call("ZREM", key("index", "snapshots"), id)
    call("ZREM", key("index", record.hidden and "saved" or "snapshots", record.tenant), id)
    if record.name then call("HDEL", key("snapshot-names", record.tenant), record.name) end
  end
  if has_copies(id) then
    call("ZADD", key("snapshot-ends"), now + STAGED_FOR, id)
  else
    drop_references(id, delay or 0)
  end
  return record
end

-- Removes a saved state that its session has gone on from. Its content stays a little, as a Redis
-- that loses its last writes would need it again.
local function drop_former_state(id)
  drop_snapshot(id, 10 * 1000)
end

-- Notes that a session no longer needs the snapshot that it was opened from, if there is one.
local function forget_copy(origin, session_id)
  local was = origin and call("SREM", key("snapshot", origin, "copies"), session_id) == 1
  if was and call("EXISTS", key("snapshot", origin)) == 0 then drop_snapshot(origin) end
end

-- Sets when a committed snapshot expires, which is never if `expires` is nil. It says whether
-- there is one.
local function keep_snapshot_until(id, expires)
  local record = load_snapshot(id)
  if not record or record.pending then return false end
  record.expires = expires
  save_snapshot(record)
  call("ZADD", key("snapshot-ends"), expires or "+inf", id)
  return true
end

-- Makes a snapshot whose content is all in the store one that can be found. It is false if the
-- snapshot has lapsed. A repeat changes nothing.
local function commit_snapshot(id, expires, name)
  local record = load_snapshot(id)
  if not record or not record.sha256 then return false end
  if not record.pending then return true end
  record.pending, record.at, record.expires, record.name = nil, now, expires, name
  if name then
    local names = key("snapshot-names", record.tenant)
    local former = call("HGET", names, name)
    former = former and load_snapshot(former)
    if former then
      former.name = nil
      save_snapshot(former)
    end
    call("HSET", names, name, id)
  end
  save_snapshot(record)
  call("ZADD", key("snapshot-ends"), expires or "+inf", id)
  if not record.moving then forget_copy(record.parent, record.session) end
  local seq = call("INCR", key("sequence"))
  call("ZADD", key("index", record.hidden and "saved" or "snapshots", record.tenant), seq, id)
  if not record.hidden then
    call("ZADD", key("index", "snapshots"), seq, id)
    local reason = "snapshot " .. id .. " was taken"
    audit({ event = "published", tenant = record.tenant, session = record.session, reason = reason })
  end
  return true
end

-- Keeps a tenant's image for a session that runs on it, so that the session can be saved after the
-- image is deleted or built again. The hold is a record under the session's id, which stays pending.
local function hold_image(session_id, image)
  if call("SISMEMBER", key("snapshot", session_id, "refs"), image.id) == 1 then return end
  drop_snapshot(session_id)
  save_snapshot({ id = session_id, tenant = "", pending = true, hidden = true, hold = true })
  call("SADD", key("snapshot", session_id, "refs"), image.id)
  call("HINCRBY", key("snapshot-refs"), image.id, 1)
  call("ZADD", key("snapshot-ends"), now + STAGED_FOR, session_id)
end

-- Drops a snapshot that is due. A hold is only looked at, in case an earlier release's scripts
-- have ended its session.
local function lapse_snapshot(id)
  local session = (load_snapshot(id) or {}).hold and call("GET", key("session", id))
  if not session or cjson.decode(session).ended then return drop_snapshot(id) end
  call("ZADD", key("snapshot-ends"), now + STAGED_FOR, id)
  return false
end
