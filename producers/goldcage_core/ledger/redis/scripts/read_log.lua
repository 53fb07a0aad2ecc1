-- The log from args.offset, or from its start if it is no longer that of attempt args.attempt.

local job = current(args.id)
if not job then return reply({}) end
if job.archived then return reply({ job = job }) end
if not job.finished then watch(job.id, args.channel) end

local attempt = job.logged or 0
local offset = attempt == args.attempt and args.offset or 0
local log = key("job", job.id, "log")

-- The pieces in the store, of args.limit bytes each, lie between Redis's head and its end.
local stored = job.stored_log or { at = math.huge, pieces = {} }
local away = #stored.pieces * args.limit
local data, piece = "", nil
if offset < stored.at then
  data = call("GETRANGE", log, offset, math.min(offset + args.limit, stored.at) - 1)
elseif offset < stored.at + away then
  local number = math.floor((offset - stored.at) / args.limit)
  piece = { key = stored.folder .. "log-" .. number, sha256 = stored.pieces[number + 1] }
else
  data = call("GETRANGE", log, offset - away, offset - away + args.limit - 1)
end
return reply({
  attempt = attempt,
  stored = piece,
  more = offset + (piece and args.limit or #data) < call("STRLEN", log) + away,
  state = job.state,
  finished = job.finished ~= nil,
  risk = job.risk,
  queue = job.queue,
  pool = serving(job.queue),
  deadline_in = job.deadline and job.deadline - now,
}, data)
