-- Stores ARGV[2] for a running attempt: in the log at args.offset, or as the piece args.field.
-- Or notes args.stored, a piece of the log that is in the store.

local job = owned(args.id, args.token)
if not job then return reply({ outcome = "stale" }) end

if args.field then
  call("HSET", key("job", job.id, "out"), args.field, ARGV[2])
  job.out_size = math.max(job.out_size or 0, args.offset + #ARGV[2])
  save(job)
elseif args.stored then
  local piece = args.stored
  job.stored_log = job.stored_log or { at = piece.at, folder = piece.folder, pieces = {} }
  job.stored_log.pieces[piece.number + 1] = piece.sha256
  save(job)
  wake(job)
else
  call("SETRANGE", key("job", job.id, "log"), args.offset, ARGV[2])
  wake(job)
end
return reply({ outcome = "ok" })
