-- Queues again jobs that stepped aside (claim.lua): those of args.ids, and those of args.queues
-- that were too large for every worker but need no more than args.most. The reply counts them.

local NEVER = 1e14 -- As in claim.lua.

local count = 0

local function recall(queue, id, job)
  if call("ZREM", key("delayed", queue), id) == 0 then return end
  count = count + 1
  if job then enqueue(job) end
end

for _, id in ipairs(args.ids or {}) do
  local job = load(id)
  if job and job.aside and job.state == "queued" then recall(job.queue, id, job) end
end
for _, queue in ipairs(args.queues or {}) do
  local delayed = key("delayed", queue)
  for _, id in ipairs(call("ZRANGE", delayed, NEVER, NEVER + args.most, "BYSCORE", "LIMIT", 0, 50)) do
    recall(queue, id, load(id))
  end
end
return reply(count)
