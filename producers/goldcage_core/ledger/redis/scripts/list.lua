-- Up to args.limit of the jobs, or args.sessions, that are in all of args.indexes: newest first,
-- from before args.before. It walks the smallest index, and looks at args.scan entries at most,
-- so a page may be empty. The reply says where to go on, unless that was the end.

local names, sizes = {}, {}
for at, name in ipairs(args.indexes) do
  names[at] = key("index", name)
  sizes[names[at]] = call("ZCARD", names[at])
end
table.sort(names, function(one, other) return sizes[one] < sizes[other] end)

local scan = #names > 1 and args.scan or args.limit + 1
local from = args.before and "(" .. args.before or "+inf"
local seen = call("ZRANGE", names[1], from, "-inf", "BYSCORE", "REV", "LIMIT", 0, scan)
local before = #seen == scan and call("ZSCORE", names[1], seen[#seen]) or nil

local ids = seen
for at = 2, #names do
  local kept = {}
  for place, score in ipairs(#ids > 0 and call("ZMSCORE", names[at], unpack(ids)) or {}) do
    if score then table.insert(kept, ids[place]) end
  end
  ids = kept
end
if #ids > args.limit then before = call("ZSCORE", names[1], ids[args.limit]) end

local records = {}
for at = 1, math.min(#ids, args.limit) do
  -- Looking at it may end it, and so take it out of an index.
  local found = (args.sessions and current_session or current)(ids[at])
  for _, name in ipairs(names) do
    found = found and call("ZSCORE", name, ids[at]) and found
  end
  if found then table.insert(records, cjson.encode(found)) end
end
return reply({ before = before }, records)
