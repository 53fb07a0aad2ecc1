-- Up to args.limit of the jobs, or args.sessions, that are in all of args.indexes: newest first,
-- from before args.before. It walks the smallest index, and looks at args.scan entries at most,
-- so a page may be empty. The reply says where to go on, unless that was the end.

local RISKS = { "low", "medium", "high" }

-- The sets that make up an index. Archived jobs are in one for each status and risk (_life.lua).
local function sets_of(name)
  local sets, size = {}, 0
  local function add(set)
    local count = call("ZCARD", key("index", set))
    if count > 0 then table.insert(sets, key("index", set)) end
    size = size + count
  end
  add(name)
  local status, risk = name:match("^status:(.*)"), name:match("^risk:(.*)")
  if status or risk or name == "all" then
    for _, each_status in ipairs(status and { status } or args.final) do
      for _, each_risk in ipairs(risk and { risk } or RISKS) do
        add("archived:" .. each_status .. ":" .. each_risk)
      end
    end
  end
  return { sets = sets, size = size }
end

local function has(index, id)
  for _, set in ipairs(index.sets) do
    if call("ZSCORE", set, id) then return true end
  end
  return false
end

local wanted = {}
for at, name in ipairs(args.indexes) do wanted[at] = sets_of(name) end
table.sort(wanted, function(one, other) return one.size < other.size end)

local scan = #wanted > 1 and math.ceil(args.scan / math.max(1, #wanted[1].sets)) or args.limit + 1
local from = args.before and "(" .. args.before or "+inf"
local ids, place = {}, {}
for _, set in ipairs(wanted[1].sets) do
  local seen = call("ZRANGE", set, from, "-inf", "BYSCORE", "REV", "LIMIT", 0, scan, "WITHSCORES")
  for at = 1, #seen, 2 do
    table.insert(ids, seen[at])
    place[seen[at]] = tonumber(seen[at + 1])
  end
end
if #wanted[1].sets > 1 then
  table.sort(ids, function(one, other) return place[one] > place[other] end)
  for at = #ids, scan + 1, -1 do ids[at] = nil end
end
local before = #ids == scan and place[ids[scan]] or nil

for at = 2, #wanted do
  local there, kept = {}, {}
  for _, set in ipairs(#ids > 0 and wanted[at].sets or {}) do
    for number, score in ipairs(call("ZMSCORE", set, unpack(ids))) do
      there[number] = there[number] or score
    end
  end
  for number, id in ipairs(ids) do
    if there[number] then table.insert(kept, id) end
  end
  ids = kept
end
if #ids > args.limit then before = place[ids[args.limit]] end

local records = {}
for at = 1, math.min(#ids, args.limit) do
  -- Looking at it may end it, and so take it out of an index.
  local found = (args.sessions and current_session or current)(ids[at])
  for _, index in ipairs(wanted) do found = found and has(index, ids[at]) and found end
  if found then table.insert(records, cjson.encode(found)) end
end
return reply({ before = before and ("%d"):format(before) }, records)
