-- One bounded round of deleting what args.tenant stores: its jobs after args.after in its index,
-- then its uploads, snapshots, images, build cache, ended sessions and named batches. With
-- args.cancel, unfinished work ends first.

local tenant, counts = args.tenant, {}

local function count(what, amount)
  counts[what] = (counts[what] or 0) + (amount or 1)
end

local function done(more, after)
  local gone = (counts.jobs or 0) + (counts.uploads or 0) + (counts.batches or 0)
  if gone > 0 then
    local reason = ("its storage was freed: %d jobs, %d uploads, %d batches"):format(
      counts.jobs or 0, counts.uploads or 0, counts.batches or 0
    )
    audit({ event = "deleted", tenant = tenant, reason = reason })
  end
  return reply({ counts = counts, more = more, after = after or args.after })
end

local live = args.cancel and call("ZRANGE", key("index", "sessions", "live", tenant), 0, 0)[1]
if live then
  local session = current_session(live)
  if session then end_session(session, "closed", "its tenant's storage was freed") end
  call("ZREM", key("index", "sessions", "live", tenant), live)
  return done(true)
end

local index = key("index", "tenant", tenant)
local some = call(
  "ZRANGE", index, "(" .. args.after, "+inf", "BYSCORE", "LIMIT", 0, args.limit, "WITHSCORES"
)
for at = 1, #some, 2 do
  local job = current(some[at])
  if job and not job.finished and args.cancel then
    cancel(job)
    count("cancelled")
  end
  if job and job.finished then
    count("jobs")
    count("bytes", (job.bytes or bytes_held(job.id) or 0) + (job.store_bytes or 0))
    purge(job)
  elseif job then
    if job.pinned then unpin(job) end
    count("unfinished")
  end
end
if #some > 0 then return done(true, tonumber(some[#some])) end

local uploads = call("ZRANGE", key("files", tenant), 0, args.limit - 1)
for _, id in ipairs(uploads) do
  count("uploads")
  count("bytes", tonumber(call("HGET", key("files", tenant, "sizes"), id)) or 0)
  remove_upload(tenant, id)
end
if #uploads > 0 then return done(true) end

local snapshots = call("ZRANGE", key("index", "snapshots", tenant), 0, args.limit - 1)
if #snapshots > 0 then
  local before = holding(tenant).in_store
  for _, id in ipairs(snapshots) do
    drop_snapshot(id)
    call("ZREM", key("index", "snapshots", tenant), id)
  end
  count("snapshots", #snapshots)
  count("bytes", before - holding(tenant).in_store)
  local reason = ("its storage was freed: %d snapshots"):format(#snapshots)
  audit({ event = "deleted", tenant = tenant, reason = reason })
  return done(true)
end

for _, kind in ipairs({ "image", "cache" }) do
  local names = call("HRANDFIELD", key("kept", kind, tenant), args.limit)
  for _, name in ipairs(names) do count("bytes", forget_kept(kind, tenant, name).stored) end
  if #names > 0 and kind == "image" then
    count("images", #names)
    local reason = ("its storage was freed: %d images"):format(#names)
    audit({ event = "deleted", tenant = tenant, reason = reason })
  end
  if #names > 0 then return done(true) end
end

local sessions = key("index", "sessions", "tenant", tenant)
local most = args.limit + call("ZCARD", key("index", "sessions", "live", tenant))
local removed = false
for _, id in ipairs(call("ZRANGE", sessions, 0, most)) do
  local session = current_session(id)
  if session and session.ended then
    remove_session(session)
    removed = true
  end
end
if removed then return done(true) end

local cursor = "0"
repeat
  local page = call("ZSCAN", key("batches"), cursor, "MATCH", tenant .. ":*", "COUNT", 1000)
  cursor = page[1]
  for at = 1, #page[2], 2 do
    if remove_batch(page[2][at]) then count("batches") end
  end
until cursor == "0" or (counts.batches or 0) >= args.limit
return done(cursor ~= "0")
