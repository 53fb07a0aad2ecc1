-- Reads and amends a record's text where it lies, which costs a fraction of decoding and encoding
-- it. A `field` is named as it is written, such as '"keep":'.
--
-- A tenant's words cannot pass for a field. Quotes within them are escaped, and the only names that
-- a tenant chooses are those of labels, whose value is always a string.

-- Whether any of these occurs at all, if only in a tenant's words.
local function mentions(text, fields)
  for at = 1, #fields do
    if text:find(fields[at], 1, true) then return true end
  end
  return false
end

-- The field's whole number, and where that begins and ends.
local function number_in(text, field)
  local _, at = text:find(field, 1, true)
  while at do
    local _, last, written = text:find("^(%d[%d.e+]*)", at + 1)
    if last then return tonumber(written), at + 1, last end
    _, at = text:find(field, at, true)
  end
end

-- The field's plain string, unless its name occurs more than once.
local function word_in(text, field)
  local _, at = text:find(field, 1, true)
  return at and not text:find(field, at, true) and text:match('^"([%w._-]*)"', at + 1)
end

-- The job's trace, as JSON.
local function trace_in(text)
  local _, at = text:find('"trace":{', 1, true)
  local plain = at and text:match('^{"traceparent":"[%x-]*"}', at)
  return plain or cjson.encode(cjson.decode(text).trace)
end

-- The text with two spans replaced, which may come in either order.
local function amended(text, first, last, by, other_first, other_last, other_by)
  if other_first < first then
    return amended(text, other_first, other_last, other_by, first, last, by)
  end
  return text:sub(1, first - 1) .. by .. text:sub(last + 1, other_first - 1) .. other_by
    .. text:sub(other_last + 1)
end
