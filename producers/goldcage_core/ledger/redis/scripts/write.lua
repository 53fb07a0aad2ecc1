-- Stores ARGV[2] for a running attempt: in the log at args.offset, or as the piece args.field.
-- Or notes args.stored, a piece of the log that is in the store.
-- A piece that is args.optional can go to the store instead.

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
local size
if args.field then
  size = (1 - call("HEXISTS", out, args.field)) * #ARGV[2]
else
  size = args.offset + #ARGV[2] - call("STRLEN", log)
end
-- Redis rounds a size up by as much as a quarter, unless it is that of a whole piece.
if not (args.field and size > 1040000) then size = math.floor(1.25 * size) end

local charge = not args.optional and load_charge(job.id)
if charge and size <= charge.left then
  spend(job.id, charge, size)
elseif size > 0 then
  -- (The rest of the library goes here.)
  if not take_room(job, size, args.optional) then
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
  wake(job)
end
return reply({ outcome = "ok" })
