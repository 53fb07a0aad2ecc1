-- Named batches. BATCH is "TENANT:NAME".
--
--   batches               each BATCH, by when it was made
--   batch:BATCH:done      DIGEST bytes for each delivered action, at its index: enough to
--                         notice a resumed batch whose input changed
--   batch:BATCH:jobs      index to job id, for actions not yet delivered
--   batch:BATCH:counts    delivered results by status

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

local function unpin(job, keep)
  job.pinned, job.mapped = nil, nil
  if job.finished then keep_for(job, keep) end
  save(job)
end
