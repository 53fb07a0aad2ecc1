-- What each live worker last said of itself.

local said = {}
for _, id in ipairs(call("ZRANGE", key("workers"), now, "+inf", "BYSCORE")) do
  table.insert(said, call("HGET", key("worker-info"), id))
end
return reply({}, said)
