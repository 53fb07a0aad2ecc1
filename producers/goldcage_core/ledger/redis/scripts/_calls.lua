-- The end of every script, whose own text has become the function `run`.
--
-- Several calls may share one run. args.calls then has the named arguments of each, less those in
-- args.common, and args.counts how many of the raw ones are its own. The reply lists their replies.

local function run_all()
  local group = args
  if not group.calls then return run(ARGV) end
  local inherit, replies, at, ids = { __index = group.common }, {}, 2, {}
  for _, own in ipairs(group.calls) do ids[#ids + 1] = setmetatable(own, inherit).id end
  together = ids[2] and ids
  for place, raw in ipairs(group.counts) do
    args = group.calls[place]
    replies[place] = run({ "", unpack(ARGV, at, at + raw - 1) })
    at = at + raw
  end
  return replies
end

-- Redis rolls nothing back, so what was gathered before an error is written too.
local function as_it_is(problem) return problem end
local sound, answer = xpcall(run_all, as_it_is)
if at_end then
  local ended, problem = xpcall(at_end, as_it_is)
  if sound and not ended then sound, answer = false, problem end
end
if pending then write_gathered() end
if not sound then error(answer, 0) end
if refused then error(refused, 0) end
return answer
