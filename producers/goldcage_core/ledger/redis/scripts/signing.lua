-- Gives a tenant's signing secrets, the newest first. args.fresh becomes the newest if there
-- is none. With args.overlap it does so anyway, and the others last no longer than that.

local MOST = 4
local text = call("HGET", key("signing"), args.tenant)
local held = text and cjson.decode(text).secrets or {}

local repeated = false
for _, each in ipairs(held) do repeated = repeated or each.secret == args.fresh end
local changing = not text or (args.overlap and not repeated)

local live = changing and { { secret = args.fresh } } or {}
for _, each in ipairs(held) do
  if changing then each.ends = math.min(each.ends or math.huge, now + args.overlap) end
  if (not each.ends or each.ends > now) and #live < MOST then table.insert(live, each) end
end
if changing or #live < #held then
  call("HSET", key("signing"), args.tenant, cjson.encode({ version = 1, secrets = live }))
end

local secrets = {}
for _, each in ipairs(live) do table.insert(secrets, each.secret) end
return reply(secrets)
