-- Reads and writes jobs' records, and wakes those who watch them.

local function texts_known()
  return memo.texts or note("texts", {})
end

-- Reads these jobs' records with one command, for `text_of` to give.
local function read_records(ids)
  local texts, wanted, names = texts_known(), {}, {}
  for _, id in ipairs(ids) do
    if texts[id] == nil then wanted[#wanted + 1], names[#names + 1] = id, key("job", id) end
  end
  if not names[1] then return end
  for at, text in ipairs(redis_call("MGET", unpack(names))) do texts[wanted[at]] = text end
end

-- A job's record as it is stored, or false. The first that is read brings those of the whole run.
local function text_of(id)
  local texts = texts_known()
  local text = texts[id]
  if text ~= nil then return text end
  if together and not asked.texts then
    asked.texts = true
    read_records(together)
  end
  if texts[id] == nil then texts[id] = redis_call("GET", key("job", id)) end
  return texts[id]
end

local function load(id)
  local text = text_of(id)
  return text and cjson.decode(text) or nil
end

local function save_text(id, text)
  redis_call("SET", key("job", id), text)
  texts_known()[id] = text
end

local function save(job)
  save_text(job.id, cjson.encode(job))
end

-- A reply whose `job` is the stored record, which is not encoded again. `rest` is more of its JSON.
local function reply_with_job(id, rest, ...)
  return { '{"job":' .. text_of(id) .. "," .. rest .. "}", ... }
end

-- With `last`, nobody goes on watching.
local function wake(job, last)
  local watchers = key("job", job.id, "watchers")
  local channels = last and call_on("SPOP", watchers, "2147483647") or call_on("SMEMBERS", watchers)
  for _, channel in ipairs(channels) do publish(channel, job.id) end
end

local function watch(id, channel)
  if channel then call_on("SADD", key("job", id, "watchers"), channel) end
end

-- The job, if `token` is still its fencing token.
local function owned(id, token)
  local job = load(id)
  return job and job.token == token and job or nil
end

-- The next in the one sequence that orders submissions and turns.
local function next_number()
  local name = key("sequence")
  if not memo[name] then return note(name, call_on("INCR", name)) end
  increase("INCRBY", name, "", 1)
  return note(name, memo[name] + 1)
end
