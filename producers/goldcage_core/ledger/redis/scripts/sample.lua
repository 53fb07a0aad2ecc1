-- Notes how args.risks stand. For each of args.spans (seconds between points, points kept)
-- whose period is over, it adds a point: the peaks, and what the counters gained (history.py).

local function counters(name)
  local flat, found = call("HGETALL", key(name)), {}
  for at = 1, #flat, 2 do found[flat[at]] = tonumber(flat[at + 1]) end
  return found
end

local totals, latency = counters("totals"), counters("latency")

-- What a risk's counters have gained, by the part of their names after the risk, and in all.
local function gains(risk, present, past)
  local gained, sum = {}, 0
  for name, count in pairs(present) do
    local part, gain = name:match("^" .. risk .. ":(.+)"), count - (past[name] or 0)
    if part and gain > 0 then gained[part], sum = gain, sum + gain end
  end
  return gained, sum
end

-- Bucket N holds the times from 2^(N/4) ms up to the next bucket's.
local function quantile(buckets, rank)
  if rank == 0 then return nil end
  for bucket = 0, 255 do
    rank = rank - (buckets[tostring(bucket)] or 0)
    if rank <= 0 then return math.floor(2 ^ ((bucket + 0.5) / 4) + 0.5) / 1000 end
  end
end

local function close(period)
  for risk, reading in pairs(period.risks) do
    local endings, finished = gains(risk, totals, period.totals)
    local buckets, timed = gains(risk, latency, period.latency)
    reading.succeeded = endings.succeeded or 0
    reading.unsuccessful = finished - reading.succeeded
    reading.p50, reading.p95 = quantile(buckets, timed * 0.5), quantile(buckets, timed * 0.95)
  end
  return cjson.encode({ at = now, seconds = (now - period.at) / 1000, risks = period.risks })
end

for _, span in ipairs(args.spans) do
  local step, kept = span[1], span[2]
  local points = key("history", "v" .. args.version, step)
  local open = call("GET", points .. ":open")
  local period = open and cjson.decode(open)
  if period then
    for risk, gauges in pairs(args.risks) do
      local peaks = period.risks[risk] or {}
      for name, value in pairs(gauges) do peaks[name] = math.max(peaks[name] or 0, value) end
      period.risks[risk] = peaks
    end
    if math.floor(now / 1000 / step) > math.floor(period.at / 1000 / step) then
      call("RPUSH", points, close(period))
      call("LTRIM", points, -kept, -1)
      period = nil
    end
  end
  period = period or { at = now, totals = totals, latency = latency, risks = {} }
  call("SET", points .. ":open", cjson.encode(period))
end
return reply({})
