-- Named batches, and the results that a `map` has delivered. BATCH is "TENANT:NAME".
--
--   batches               each BATCH, by when it was made
--   batch:BATCH:done      DIGEST bytes for each delivered action, at its index: enough to
--                         notice a resumed batch whose input changed
--   batch:BATCH:jobs      index to job id, for actions not yet delivered
--   batch:BATCH:counts    delivered results by status
--   spare:TENANT          jobs that may go early when memory is short, by the end of their `keep`
--   spare                 tenants, by how many of those each has

local DIGEST = 8

-- The start of the digest of the action that was delivered at `index`, if one was.
local function delivered_digest(batch, index)
  local at = index * DIGEST
  local mark = call("GETRANGE", key("batch", batch, "done"), at, at + DIGEST - 1)
  return mark ~= "" and mark:byte(1) ~= 0 and mark or nil
end

local function join_batch(batch, index, id)
  call("ZADD", key("batches"), "NX", now, batch)
  call("HSET", key("batch", batch, "jobs"), index, id)
end

local function unpin(job)
  job.pinned, job.mapped = nil, nil
  if job.finished then keep_for(job, job.keep) end
  save(job)
end

-- Redis does nothing else while room is made, so one call drops no more than this.
local MOST_DROPPED = 10000

local function count_spare(tenant)
  local count = call("ZCARD", key("spare", tenant))
  if count > 0 then
    call("ZADD", key("spare"), count, tenant)
  else
    call("ZREM", key("spare"), tenant)
  end
end

-- Lets a result go before its `keep` is over, should its room be needed. An entry may outlive its
-- job, as `purge` knows nothing of it, but not the time at which that job would have expired.
local function offer_room(job)
  local spare = key("spare", job.tenant)
  call("ZREMRANGEBYSCORE", spare, "-inf", now)
  call("ZADD", spare, job.expires or now + job.keep, job.id)
  call("PEXPIREAT", spare, call("ZRANGE", spare, -1, -1, "WITHSCORES")[2])
  count_spare(job.tenant)
end

-- Says whether `size` more bytes fit within the share `most` of Redis's memory, once spare results
-- have made way: the oldest of `tenant`'s own first, and then of whoever has the most.
local function make_room(tenant, size, most)
  local round, dropped = 1, 0
  while memory_used(size) > most do
    if dropped >= MOST_DROPPED or size > most * memory.most then return false end
    local own = tenant and call("ZSCORE", key("spare"), tenant)
    local from = own and tenant or call("ZRANGE", key("spare"), -1, -1)[1]
    if not from then return false end
    local oldest = call("ZPOPMIN", key("spare", from), round)
    for at = 1, #oldest, 2 do
      local job = load(oldest[at])
      if job and job.finished and not job.dead then purge(job) end
    end
    count_spare(from)
    dropped, round = dropped + round, math.min(2 * round, 64)
    memory = nil -- So that it is read again.
  end
  return true
end
