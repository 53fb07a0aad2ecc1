-- Strikes off args.done, and gives the next entries whose job's folder should be removed.
-- An entry is a job's id, or a hold that has run out: "ID:HOLDER". Or it is "ID/SIDE", for that part
-- of the folder of a job that may still exist.

local sweep = key("sweep")
for _, entry in ipairs(args.done) do
  if tonumber(call("ZSCORE", sweep, entry) or 0) <= now then call("ZREM", sweep, entry) end
end

local due = {}
local entries = call("ZRANGE", sweep, "-inf", now, "BYSCORE", "LIMIT", 0, args.limit)
for _, entry in ipairs(entries) do
  if not entry:find("/") and call("EXISTS", key("job", entry:match("^%x+"))) == 1 then
    call("ZREM", sweep, entry) -- Purging the job will enter it again.
  else
    table.insert(due, entry)
  end
end
return reply({ due = due, more = #entries == args.limit })
