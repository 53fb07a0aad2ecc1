-- Files uploaded to the gateway (uploads.py).
--
--   job:ID:file          a hash of its record and, unless it is in the store, its pieces
--   files:TENANT         its uploads, by when each expires
--   files:TENANT:sizes   their sizes, and the total

local function forget_upload(tenant, id)
  local sizes = key("files", tenant, "sizes")
  if call("ZREM", key("files", tenant), id) == 1 then
    call("HINCRBY", sizes, "total", 0 - tonumber(call("HGET", sizes, id) or 0))
    call("HDEL", sizes, id)
  end
  drop_charge(id)
end

local function remove_upload(tenant, id)
  forget_upload(tenant, id)
  call("UNLINK", key("job", id, "file"))
  call("ZADD", key("sweep"), "XX", now, id .. ":in")
end
