-- Notes that a `map` has handed over args.results. Each one's `keep` starts now, and one that is
-- `brief` may go sooner if its room is needed.
-- Seldom needed: conclude, purge, dequeue, bytes_held.

local ids, brief = {}, {}
for at, result in ipairs(args.results) do ids[at] = result.id end
read_records(ids)

-- Does as `unpin` would for the usual result of a map with no name, and gives what `offer_room` needs.
local function unpin_usual(id)
  local text = text_of(id)
  if not text or mentions(text, { 'pinned":', 'dead":' }) then return nil end
  local expires, first, last = number_in(text, '"expires":')
  local mapped, mapped_last = text:find('"mapped":true', 1, true)
  local tenant, bytes = word_in(text, '"tenant":'), number_in(text, '"bytes":')
  if not (mapped and tenant and bytes and expires and expires > now) then return nil end
  local job = { id = id, tenant = tenant, bytes = bytes }
  keep_for(job, number_in(text, '"keep":'))
  save_text(id, amended(text, first, last, digits[job.expires], mapped, mapped_last, '"mapped":false'))
  return job
end

local function unpin_any(result)
  local job = current(result.id)
  if not (job and job.finished) then return nil end
  if args.batch and call_on("HDEL", key("batch", args.batch, "jobs"), result.index) == 1 then
    local done = key("batch", args.batch, "done")
    call_on("SETRANGE", done, result.index * DIGEST, job.digest:sub(1, DIGEST))
    increase("HINCRBY", key("batch", args.batch, "counts"), job.state, 1)
  end
  if job.mapped and job.pinned == args.batch then unpin(job) end
  return job
end

for _, result in ipairs(args.results) do
  local job = not args.batch and unpin_usual(result.id) or unpin_any(result)
  -- A dead letter stays for its operator.
  if job and result.brief and not (job.dead or job.pinned) then
    brief[job.tenant] = brief[job.tenant] or {}
    table.insert(brief[job.tenant], job)
  end
end
for tenant, jobs in pairs(brief) do offer_room(tenant, jobs) end
if args.batch and load_charge("batch:" .. args.batch) then charge_batch(args.batch, 0) end
return reply({})
