-- How each of args.risks stands, over all its queues. A job whose lease ran out counts as
-- queued, reaped or not. An open session counts as one running job, whatever its steps do,
-- because no other worker could take them.

local risks = {}
for _, risk in ipairs(args.risks) do
  local sessions = call("ZCARD", key("index", "sessions", "open", risk))
  risks[risk] = {
    queued = 0,
    delayed = 0,
    running = sessions,
    sessions = sessions,
    steps = call("SCARD", key("steps", risk)),
    oldest_wait = 0,
    paused = paused(risk),
  }
end

local function add(sum, queue)
  local waiting, leases, delayed = key("waiting", queue), key("leases", queue), key("delayed", queue)
  local abandoned = call("ZCOUNT", leases, "-inf", now)
  local aside = key("aside", queue)
  local due = call("ZCOUNT", delayed, "-inf", now) + call("ZCOUNT", aside, "(" .. now, "+inf")
  sum.queued = sum.queued + call("ZCARD", waiting) + abandoned + due
  sum.delayed = sum.delayed + call("ZCARD", delayed) - due
  sum.running = sum.running + call("ZCARD", leases) - abandoned
  local first_aside = call("ZRANGE", aside, 0, 0)[1]
  local turned_away = first_aside and load(first_aside)
  local since = turned_away and turned_away.ready or now
  for _, name in ipairs({ waiting, leases, delayed }) do
    since = math.min(since, tonumber(call("ZRANGE", name, 0, 0, "WITHSCORES")[2]) or now)
  end
  sum.oldest_wait = math.max(sum.oldest_wait, (now - since) / 1000)
end

for _, queue in ipairs(call("SMEMBERS", key("queues"))) do
  if not for_steps(queue) then add(risks[risk_of(queue)], queue) end
end
return reply({
  queues = risks,
  dead = call("ZCARD", key("index", "dead")),
  totals = call("HGETALL", key("totals")),
})
