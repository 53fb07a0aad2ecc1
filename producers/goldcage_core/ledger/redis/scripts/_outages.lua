-- Tells an outage of Redis from a worker's death. Workers on duty and control call twice a second,
-- so a longer silence means that nobody could renew a lease, and none is judged by it. Leases
-- then stand as they did when the silence began, until Redis has been back for GRACE.
--
--   pulse   a hash: `version`; `heard`, the last call; `fleet`, whether a worker or control has
--           called since the last silence; `since` and `grace`, that time and what is left

local SILENCE, GRACE = 1500, 8000
-- If every worker is dead, only waiting clients call, this far apart. Their silences must end
-- the grace, yet no single one may, as it could be a second outage.
local CLIENTS_LOOK = 5000
-- Most calls come sooner than this after the last, and need not be written down.
local NOTED = 250

local judged_at

-- The time by which leases are judged. Workers and control say `fleet`, and call this first.
local function lease_clock(fleet)
  if judged_at then return judged_at end
  local name = key("pulse")
  local last = call("HMGET", name, "heard", "fleet", "since", "grace")
  local heard, had_fleet = tonumber(last[1]) or now, last[2] == "1"
  local since, grace = tonumber(last[3]) or now, tonumber(last[4]) or 0

  local silence = now - heard
  if silence > SILENCE and had_fleet then
    -- What has passed of an earlier grace counts, or frequent stalls would keep the dead alive.
    since, grace = grace > 0 and since + GRACE - grace or heard, GRACE
  else
    grace = math.max(0, grace - math.min(math.abs(silence), CLIENTS_LOOK))
  end
  local has_fleet = fleet or (had_fleet and silence <= SILENCE)
  if math.abs(silence) >= NOTED or has_fleet ~= had_fleet then
    local flag = has_fleet and 1 or 0
    call("HSET", name, "version", 1, "heard", now, "fleet", flag, "since", since, "grace", grace)
  end
  judged_at = grace > 0 and math.min(since, now) or now
  return judged_at
end
