-- What a tenant keeps in the store under a name: the kinds `image` and `cache` (images/kept.py).
--
--   kept:KIND:TENANT   a hash of records, as JSON, by name
--
-- A record's `id` names its folder in the store, and its charge. The charge has the record's
-- `kind` and `name`, so that one which lapses takes the record with it.

local function find_kept(kind, tenant, name)
  local text = call("HGET", key("kept", kind, tenant), name)
  local record = text and cjson.decode(text)
  return record and (record.expires or math.huge) > now and record or nil
end

-- Gives the record that it removed, if there was one. No job has its id, so its folder is swept.
-- An image that snapshots refer to only loses its name, and goes with the last of them.
local function forget_kept(kind, tenant, name)
  local records = key("kept", kind, tenant)
  local text = call("HGET", records, name)
  if not text then return nil end
  local record = cjson.decode(text)
  call("HDEL", records, name)
  local charge = call("HEXISTS", key("snapshot-refs"), record.id) == 1 and load_charge(record.id)
  if charge then
    charge.kind, charge.name = nil, nil
    set_charge(record.id, charge, "+inf")
  else
    drop_charge(record.id)
    call("ZADD", key("sweep"), now, record.id)
  end
  return record
end
