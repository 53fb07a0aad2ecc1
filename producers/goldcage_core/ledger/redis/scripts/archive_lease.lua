-- Leases some finished jobs that are due to be archived (archiver.py). For each it gives the
-- record, then the names and sizes of its fields, then their values if they are small.
-- args.store says that the caller has a store, and args.room how much of it is left.

if args.room then
  call("HSET", key("store-room"), "capacity", args.room.capacity, "free", args.room.free)
  call("PEXPIRE", key("store-room"), args.room.lasts)
end

local leased, leased_bytes, looked = {}, 0, false

local function fields_of(job)
  local small = job.bytes <= INLINE
  local sizes, values = {}, {}
  for _, side in ipairs({ "out", "in" }) do
    local name = key("job", job.id, side)
    for _, field in ipairs(call("HKEYS", name)) do
      table.insert(sizes, { side .. ":" .. field, call("HSTRLEN", name, field) })
      if small then table.insert(values, call("HGET", name, field)) end
    end
  end
  local log = key("job", job.id, "log")
  table.insert(sizes, { "log", call("STRLEN", log) })
  if small then table.insert(values, call("GET", log) or "") end
  return { cjson.encode(job), cjson.encode(sizes), values }
end

-- Says whether the archive has somewhere to go.
local function prepare(job)
  local held = holding(job.tenant)
  if job.archive == "store" then
    -- Past its share of the store, a tenant's jobs stay in Redis, where it has a share too.
    if store_lack(held, job.bytes + leased_bytes) then return false end
    -- Should the job go meanwhile, the sweeper then removes what is written for it.
    call("ZADD", key("sweep"), now + args.hold, job.id .. ":archive")
    job.stored = true
    save(job)
    return true
  end
  local free = redis_free(STARTING) - reserved()
  if load_charge("in:" .. job.id) then return true end
  if free - job.bytes < math.min(held.in_redis, job.bytes) / SHARE then return false end
  local charge = { tenant = job.tenant, reserved = job.bytes, left = job.bytes }
  set_charge("in:" .. job.id, charge, now + STAGED_FOR)
  return true
end

for _, place in ipairs(args.store and { "store", "redis" } or { "redis" }) do
  local due = key("archiving", place)
  for _, id in ipairs(call("ZRANGE", due, "-inf", now, "BYSCORE", "LIMIT", 0, args.limit)) do
    if leased_bytes >= 4 * INLINE then break end
    looked = true
    local job = current(id)
    if not job or job.archived then
      call("ZREM", due, id)
    else
      call("ZADD", due, now + args.lease, id)
      if prepare(job) then
        table.insert(leased, fields_of(job))
        leased_bytes = leased_bytes + job.bytes
      end
    end
  end
end
return reply({ more = looked }, leased)
