-- Finds the workers that suit a job, without looking at each.
--
--   sizes:Q            the workers that serve a queue, by the most memory that they could honour
--   at-hand:SNAPSHOT   the workers that have it
--
-- An earlier release's reaper does not know these keys, so a reader drops the dead that it finds.

local CANDIDATES = 8

-- Files a worker anew. What it said `before` or says `after` may be empty.
local function refile(worker, before, after)
  for _, queue in ipairs(before.queues or {}) do call("ZREM", key("sizes", queue), worker) end
  for _, queue in ipairs(after.queues or {}) do
    call("ZADD", key("sizes", queue), tonumber(after.most_memory_mb) or "+inf", worker)
  end
  local had = {}
  for _, id in ipairs(before.snapshots or {}) do had[id] = true end
  for _, id in ipairs(after.snapshots or {}) do
    if not had[id] then call("SADD", key("at-hand", id), worker) end
    had[id] = nil
  end
  for id in pairs(had) do call("SREM", key("at-hand", id), worker) end
end

-- Those of `workers`, which the key `index` named, that serve the job's queue and are not `but`.
local function still_serving(workers, job, but, index, remove)
  local found = {}
  for _, worker in ipairs(workers) do
    if not call("ZSCORE", key("workers"), worker) then
      call(remove, index, worker)
    elseif worker ~= but and call("ZSCORE", key("serving", job.queue), worker) then
      table.insert(found, worker)
    end
  end
  return found
end

-- A few other workers that are large enough for the job.
local function large_enough(job, but)
  local sizes = key("sizes", job.queue)
  while true do
    local count = call("ZCOUNT", sizes, job.memory_mb, "+inf")
    if count == 0 then return {} end
    local first = -count + now % math.max(1, count - CANDIDATES + 1)
    local some = call("ZRANGE", sizes, first, math.min(first + CANDIDATES - 1, -1))
    local found = still_serving(some, job, but, sizes, "ZREM")
    if found[1] or call("ZCOUNT", sizes, job.memory_mb, "+inf") == count then return found end
  end
end

local function fits_another(job, but)
  if large_enough(job, but)[1] then return true end
  -- A worker of an earlier release has no size on file, and takes any.
  local serves = key("serving", job.queue)
  return call("ZCARD", serves) > call("ZINTERCARD", 2, serves, key("sizes", job.queue))
end

-- A few other workers that have the job's snapshot at hand, unless `but` has it itself.
local function have_snapshot(job, but)
  local holders = key("at-hand", job.snapshot)
  if call("SISMEMBER", holders, but) == 1 then return {} end
  return still_serving(call("SRANDMEMBER", holders, CANDIDATES), job, but, holders, "SREM")
end
