-- The key layout and what every script needs. All keys and channels start with the prefix,
-- which is "goldcage:", or "goldcage:{NAME}:" on a cluster, where it puts them all in one slot.
--
--   job:ID                  the record, as JSON (records.py)
--   job:ID:in, job:ID:out   hashes of the spec or the report, and the pieces of files
--   job:ID:log              the output of the last attempt that began (content/log.py)
--   job:ID:watchers         channels to wake when the job changes
--   upload:ID               a large input, or an archive, on its way in
--   archiving:PLACE         finished jobs, by when each is to be archived there (archiver.py)
--   holds:..., holders, charges, charge-ends, reserved, store-room   who holds what (_holdings.lua)
--   starved, starved:TENANT   jobs that wait for room (_room.lua)
--   usage:..., audit:...    what tenants used, and events to audit (_usage.lua, _audit.lua)
--   sweep                   when to look at a job's folder in the store (overflow.py)
--   gone:ID                 a job removed so soon that its submit might still be repeated
--   key:TENANT:KEY          the job that holds an idempotency key
--   index:NAME              job ids by submission order, for listing
--   deadlines, expiry       job ids by queue deadline, and by the end of `keep`
--   totals                  final results, counted by risk and status
--   latency                 the same, by risk and by quarter-octave of milliseconds
--   history:v1:SECONDS      chart points that far apart; with :open, the next one (history.py)
--   unfinished:TENANT       its queued and running jobs, for its quota
--   queues, paused, images  sets of names: of queues (queues.py), of risks, of images
--   unserved                since when each image's queue has had jobs and no worker
--   workers, worker-info    worker ids by when they count as dead, and what each last said
--   duty:PLACE              the workers that do the fleet's duties (_workers.lua)
--   sizes:Q, at-hand:SNAPSHOT   workers by their memory, and by their snapshots (_placing.lua)
--   pulse                   when Redis was last heard to serve (_outages.lua)
--   batches, batch:...      named batches (_batches.lua)
--   spare, spare:TENANT     delivered results that may go when memory is short (_batches.lua)
--   session:..., session-timers, steps:RISK   sessions (_sessions.lua)
--   holder:JOB, resuming    sessions that are resumed (_resumes.lua)
--   outbox, outbox:..., webhook:ID, signing   webhooks to send, and their secrets (_outbox.lua)
--   apikeys, apikeys:used   the gateway's keys, hashed, and when each was last used (keys.py)
--   address:HASH, previews  addresses of sessions' ports, hashed (addresses.lua)
--   signin:HASH             the console's sign-ins
--   annotations:ID, annotated, annotated:TENANT   what fronts keep, and tokens (annotations.lua)
--   job:ID:file, files:...  files uploaded to the gateway, and their quota (_uploads.lua)
--   kept:KIND:TENANT        its images, and its build cache (_kept.lua)
--   snapshot:..., snapshot-...   snapshots, and what they refer to in the store (_snapshots.lua)
--   mcp:...                 MCP connections over HTTP (connections.lua), and handles (handles.lua)
--
-- And for each queue Q:
--   delayed:Q               queued jobs by when they fall due
--   aside:Q                 those of them that only wait because a worker had no room
--   waiting:Q               queued jobs that are due, by since when. Each is held or sent:
--   tenants:Q, lanes:Q:TENANT, lane:Q:TENANT:LANE   held, for fair release (_queue.lua)
--   wider:Q                 how many more than usual may be sent, for a moment
--   sent:Q                  given to Dramatiq, by when that was last checked
--   leases:Q                running jobs by when their lease ends
--   serving:Q               workers that take its jobs, by when they count as dead
--   invite:WORKER:Q         a job for that worker, for the moment of an invitation (messages.py)
--   mq:...                  Dramatiq's own
--
-- Live streams have channels, live:RELAY and live:worker:ID, and no keys (live/packets.py).
--
-- A script gets the prefix as KEYS[1], by which a cluster routes it, its named arguments as JSON
-- in ARGV[1], and raw bytes after that. Each is safe to repeat, because a caller that loses the
-- reply cannot know whether it ran.

local prefix = KEYS[1]
local args = cjson.decode(ARGV[1])
local clock = call("TIME")
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)

-- Content up to this size rides along with a reply, which saves a round trip.
local INLINE = 256 * 1024

-- Spelled out, as a table for each of a job's hundred keys keeps Lua's collector busy.
local function key(a, b, c, d)
  if d then return prefix .. a .. ":" .. b .. ":" .. c .. ":" .. d end
  if c then return prefix .. a .. ":" .. b .. ":" .. c end
  if b then return prefix .. a .. ":" .. b end
  return prefix .. a
end

local OK = { '{"outcome":"ok"}' }

local function reply(value, ...)
  return { cjson.encode(value), ... }
end

local function clustered()
  return prefix ~= "goldcage:"
end

-- Redis rolls nothing back, so an ACL that forbids the channel must not stop a script halfway.
local function publish(channel, id)
  redis.pcall(clustered() and "SPUBLISH" or "PUBLISH", channel, id)
end

-- Whether it runs beside its session's steps, and takes no turn among them.
local function is_process(job)
  return job.op == "start" or job.op == "watch"
end

-- Whether it is one worker's queue of steps. That worker's death ends them.
local function for_steps(queue)
  return queue:find("^%l+@") ~= nil
end

local function serving(queue)
  if for_steps(queue) then return 1 end
  return remember("ZCOUNT", key("serving", queue), now, "+inf")
end

local memory

-- The share of Redis's memory in use, were `size` more bytes stored. Calls that share a run
-- share one reading, and each counts what those before it asked for.
local function memory_used(size)
  if not memory then
    local info = redis.pcall("INFO", "memory")
    if type(info) ~= "string" then return 0 end
    local function figure(name)
      local _, at = info:find("\n" .. name .. ":", 1, true)
      return at and tonumber(info:match("^%d+", at + 1)) or 0
    end
    local most = figure("maxmemory")
    if most == 0 then most = figure("total_system_memory") end
    memory = { used = figure("used_memory"), most = most }
  end
  memory.used = memory.used + size
  return memory.most > 0 and memory.used / memory.most or 0
end
