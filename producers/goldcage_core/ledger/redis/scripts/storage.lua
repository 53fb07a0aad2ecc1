-- The room of Redis and of the store, and its args.holders largest holders, or else args.tenant.

local function holder(tenant)
  local held = holding(tenant)
  return {
    tenant = tenant,
    redis_bytes = held.in_redis,
    store_bytes = held.in_store,
    reserved_bytes = held.reserved,
    waiting = call("ZCARD", key("starved", tenant)),
  }
end

local holders, waiting = {}, 0
local names = args.tenant and { args.tenant }
  or call("ZRANGE", key("holders"), "+inf", "-inf", "BYSCORE", "REV", "LIMIT", 0, args.holders)
for at, tenant in ipairs(names) do holders[at] = holder(tenant) end
for _, tenant in ipairs(call("ZRANGE", key("starved"), 0, 999)) do
  waiting = waiting + call("ZCARD", key("starved", tenant))
end

local free = math.min(redis_free(args.max_memory), redis_free(WRITING) - reserved())
local redis_room = { used = memory and memory.used, reserved = reserved() }
if free < math.huge then
  redis_room.capacity = math.floor(args.max_memory * memory.most)
  redis_room.free = math.max(0, math.floor(free))
end

local store_room
local capacity = tonumber(call("HGET", key("store-room"), "capacity"))
if capacity then
  local left = math.max(0, store_free())
  store_room = { capacity = capacity, free = left, used = math.max(0, capacity - left) }
elseif args.store then
  store_room = { used = 0 }
  for _, tenant in ipairs(call("ZRANGE", key("holders"), 0, 999, "REV")) do
    store_room.used = store_room.used + holding(tenant).in_store
  end
end
return reply({ redis = redis_room, store = store_room, holders = holders, waiting = waiting })
