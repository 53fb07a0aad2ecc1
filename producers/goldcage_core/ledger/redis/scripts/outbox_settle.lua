-- Records how a try went: delivered, or args.error. With args.delay there is to be another.

local text = call("GET", key("webhook", args.id))
local entry = text and cjson.decode(text)
-- A delivery counts even if its lease has lapsed. A failure is then for the new holder to judge.
if not entry or (args.error and entry.token ~= args.token) then return reply({}) end

local state = args.delay and "pending" or args.error and "failed" or "delivered"
schedule(entry, args.delay and now + args.delay)
if args.delay then
  entry.token = nil
  call("SET", key("webhook", entry.id), cjson.encode(entry))
else
  call("DEL", key("webhook", entry.id))
  call("HINCRBY", key("outbox-totals"), "pending", -1)
  call("HINCRBY", key("outbox-totals"), state, 1)
end

local job = load(entry.id)
if job then
  job.delivery = { state = state, tries = entry.tries, at = now, error = args.error }
  save(job)
end
return reply({})
