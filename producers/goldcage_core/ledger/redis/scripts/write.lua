-- Stores ARGV[2] for a running attempt: in the log at args.offset, or as the piece args.field.
-- Or notes args.stored, a piece of the log that is in the store.
-- A piece that is args.optional can go to the store instead.
-- Seldom needed: reserve_more.

local job = owned(args.id, args.token)
if not job then return reply({ outcome = "stale" }) end

if args.stored then
  local piece = args.stored
  job.stored_log = job.stored_log or { at = piece.at, folder = piece.folder, pieces = {} }
  job.stored_log.pieces[piece.number + 1] = piece.sha256
  save(job)
  wake(job)
  return reply({ outcome = "ok" })
end

local out, log = key("job", job.id, "out"), key("job", job.id, "log")

local function log_cost()
  return tonumber(redis.pcall("MEMORY", "USAGE", log)) or call("STRLEN", log)
end

-- Redis rounds a size up by as much as a quarter, and leaves a log room to grow.
local before, size = 0, 0
if not args.field then
  local length = args.offset + #ARGV[2]
  before = log_cost()
  size = math.floor(1.25 * (length + math.min(length, 2 ^ 20))) - before
elseif call("HEXISTS", out, args.field) == 0 then
  size = math.min(math.floor(1.25 * #ARGV[2]), #ARGV[2] > 2 ^ 20 - 16 and math.huge or 2 ^ 20)
end

-- What may go elsewhere leaves the reservation to what may not.
local charge = load_charge(job.id) or { tenant = job.tenant, reserved = 0, left = 0 }
local more = args.optional and size or size - charge.left
if more > 0 then
  if not reserve_more(job, charge, more, args.optional) then
    -- A cancelled job waits for no room. Its worker lets it go, and its lease runs out.
    return reply({ outcome = job.cancel and not args.optional and "stale" or "full" })
  end
end

if args.field then
  call("HSET", out, args.field, ARGV[2])
  job.out_size = math.max(job.out_size or 0, args.offset + #ARGV[2])
  save(job)
else
  call("SETRANGE", log, args.offset, ARGV[2])
  size = log_cost() - before
  wake(job)
end
spend(job.id, charge, size)
return reply({ outcome = "ok" })
