-- Gathers a run's writes and remembers its reads, so that calls which share it share commands too.
--
-- `call` is always right: it first writes all that is gathered, and forgets all that is remembered.
-- The rest is for the path that every job takes, and asks more of its user:
--
--   gather, increase   write later, as one command for each key
--   call_on            runs a command on one key now. It must not change what is remembered
--   remember, memo     answer again from memory. Whoever changes that key without `call` sees to it

local redis_call, redis_pcall = redis.call, redis.pcall
-- Lua's stack holds only so many arguments.
local MOST_GATHERED = 2000

-- By key: the command that waits, and the amounts that wait to be added to its fields.
local gathered, sums = {}, {}
local memo, sizes_known = {}, {}
-- Whether any of those holds anything.
local pending = false
-- The error of the first gathered write that Redis refused.
local refused
-- What is left to do once the run's calls are over.
local at_end
-- The ids of the jobs that this run is about, if they are several, and the keys asked about them.
local together, asked = nil, {}

-- Numbers as text. Redis and Lua would each write a whole one as a fraction, which is slow.
local digits = setmetatable({}, {
  __index = function(written, value)
    local text = type(value) == "number" and value % 1 == 0 and ("%d"):format(value) or value
    written[value] = text
    return text
  end,
})

-- Records are saved at once, so an error here would leave the run's other jobs half changed. It is
-- kept for the run's end. The answer is then a count that nobody removes.
local function write(...)
  local answer = redis_pcall(...)
  if type(answer) ~= "table" then return answer end
  refused = refused or answer
  return math.huge
end

local function write_sum(name, sum)
  local command = sum[1]
  sum[1] = nil
  for field, amount in pairs(sum) do
    local by = amount ~= 0 and ("%d"):format(amount)
    if by and command == "HINCRBY" then
      if write(command, name, field, by) <= 0 then write("HDEL", name, field) end
    elseif by and command == "ZINCRBY" then
      if tonumber(write(command, name, by, field)) <= 0 then write("ZREM", name, field) end
    elseif by and write(command, name, by) <= 0 then
      write("DEL", name)
    end
  end
end

local function write_gathered()
  local commands, amounts = gathered, sums
  gathered, sums, memo, sizes_known, pending = {}, {}, {}, {}, false
  for _, command in pairs(commands) do write(unpack(command)) end
  for name, sum in pairs(amounts) do write_sum(name, sum) end
end

local function call(...)
  if pending then write_gathered() end
  return redis_call(...)
end

local function call_on(command, name, ...)
  local waiting, sum = gathered[name], sums[name]
  if waiting then
    gathered[name] = nil
    write(unpack(waiting))
  elseif sum then
    sums[name] = nil
    write_sum(name, sum)
  end
  return redis_call(command, name, ...)
end

-- Adds one or two arguments to a command that takes any number, such as ZADD or SREM.
local function gather(command, name, a, b)
  if sizes_known[name] then sizes_known[name] = nil end
  if command == "ZADD" then a = digits[a] end
  local waiting = gathered[name]
  local size = waiting and #waiting
  if waiting and waiting[1] == command and size < MOST_GATHERED then
    waiting[size + 1] = a
    if b then waiting[size + 2] = b end
    return
  end
  if waiting then write(unpack(waiting)) end
  gathered[name], pending = { command, name, a, b }, true
end

-- Adds a whole number by HINCRBY, ZINCRBY or INCRBY. A count that comes to nothing is removed.
local function increase(command, name, field, amount)
  local sum = sums[name]
  if sum then
    sum[field] = (sum[field] or 0) + amount
  else
    sums[name], pending = { command, [field] = amount }, true
  end
end

local function note(name, value)
  memo[name], pending = value, true
  return value
end

-- The answer to a command. A key is only ever asked one question in this way.
local function remember(command, name, ...)
  local answer = memo[name]
  if answer ~= nil then return answer end
  return note(name, call_on(command, name, ...))
end

-- What SCARD or ZCARD says. `gather` forgets it, and its caller may then say what it has become.
local function size_of(command, name)
  sizes_known[name], pending = sizes_known[name] or call_on(command, name), true
  return sizes_known[name]
end

-- What HMGET or ZMSCORE says of a job. The first such question is asked for all of the run's.
local function look_up(command, name, id)
  local answers = memo[name] or note(name, {})
  if answers[id] == nil then
    local ids = not asked[name] and together or { id }
    asked[name] = true
    for at, answer in ipairs(call_on(command, name, unpack(ids))) do answers[ids[at]] = answer end
    if answers[id] == nil then return look_up(command, name, id) end
  end
  return answers[id]
end

-- Tells `look_up` of a change.
local function changed(name, id, answer)
  (memo[name] or note(name, {}))[id] = answer
end
