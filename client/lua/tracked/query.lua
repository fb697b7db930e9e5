-- Names the stamps of a SELECT, or asks the daemon about it. KEYS[1] is the register. ARGV has the daemon's name,
-- the two results of server.sql, the SQL, a token that stamp.lua found void or else '', and the parameters.
-- Returns { 'stamps', token, key... }, { 'pending' } or { 'refused', reason, explanation }.
local name, server, database, sql, void_token = unpack(ARGV, 1, 5)
local MAX_TEXT, MAX_ASKED, MAX_STAMPS = 65536, 256, 500

-- The position of the last byte of the number, quoted text, comment or symbol that starts at `at`.
local function token_end(at)
  local first, pair = string.sub(sql, at, at), string.sub(sql, at, at + 1)
  if first == "'" or first == '"' or first == '`' then
    local stops = first == '`' and '`' or '[\\' .. first .. ']'
    repeat
      at = string.find(sql, stops, at + 1) or #sql
      local is_escape = string.sub(sql, at, at) == '\\' or string.sub(sql, at + 1, at + 1) == first
      at = is_escape and at + 1 or at
    until not is_escape or at >= #sql
    return at
  elseif pair == '/*' and not string.find(sql, '^M?!', at + 2) then
    return select(2, string.find(sql, '*/', at + 2, true)) or #sql, 'comment'
  elseif first == '#' or pair == '--' and string.find(sql, '^[%s%c]', at + 2) then
    return string.find(sql, '\n', at, true) or #sql, 'comment'
  end
  return select(2, string.find(sql, '^%d[%w_$.\128-\255]*', at)) or at
end

-- A literal as a parameter is given.
local function as_value(token)
  if string.find(token, '^%d+$') then
    return 'i' .. token
  elseif string.find(token, '^%d+%.%d+$') then
    return '?'
  elseif string.find(token, "^'.*'$") then
    return string.find(token, '\\', 1, true) and '?' or 's' .. string.gsub(string.sub(token, 2, -2), "''", "'")
  end
end

-- What a value is after this text: an 'operand', or an item of an 'in' list or a 'limit'. Nothing where a parameter
-- might not parse, as in DECIMAL(10, 2). `previous` is the same for the value before the text.
local WORDS = { like = 'operand', between = 'operand', ['and'] = 'operand', offset = 'operand', limit = 'limit' }
local function role_after(text, previous)
  if previous ~= 'operand' and string.find(text, '^%s*,%s*$') then
    return previous
  end
  local backwards = string.match(string.lower(string.reverse(string.sub(text, -40))), '%S.*') or ''
  if string.find(backwards, '^[<>=]') then
    return not string.find(backwards, '^>+%-') and 'operand' or nil
  end
  local word = string.reverse(string.match(backwards, '^[%w_]*'))
  return string.find(backwards, '^%(%s*ni%f[^%w_]') and 'in' or WORDS[word]
end

-- The SQL without comments, with a parameter such as `:p1` for each value or IN list of values, and the values
-- of each parameter. It stops only at what may be a value or a comment, since Redis waits meanwhile.
local function normalize()
  local pieces, values, bound, role = {}, {}, 5, nil
  local at, symbol, number, last = 1, 0, 0, ''
  while true do
    symbol = symbol >= at and symbol or select(2, string.find(sql, '^[^\'"`/#?-]*', at)) + 1
    number = number >= at and number or string.find(sql, '%f[%w_$.\128-\255]%d', at) or #sql + 1
    local start = math.min(symbol, number)
    local before = string.sub(sql, at, start - 1)
    if start > #sql then
      return table.concat(pieces) .. before, values, bound == #ARGV
    end
    local stop, comment = token_end(start)
    local token, previous = string.sub(sql, start, stop), role
    local value = as_value(token)
    at = stop + 1
    role = (value or token == '?') and role_after(last == '-' and last .. before or before, previous) or nil
    last = token
    if token == '?' then
      bound = bound + 1
      value = ARGV[bound] or '?'
    end
    if role == 'in' and not string.find(sql, '^%s*[,)]', at) then
      role = 'operand'
    end
    if role == 'in' and previous == 'in' and string.find(before, '^%s*,%s*$') then
      table.insert(values[#values], value)
    elseif role or token == '?' then
      values[#values + 1] = { value }
      pieces[#pieces + 1] = before .. ' :p' .. #values .. ' '
    else
      pieces[#pieces + 1] = before .. (comment and ' ' or token)
    end
  end
end

-- The one spelling of a value for a column of this kind, if it has one.
local function spell(kind, value)
  local given, text = string.sub(value, 1, 1), string.sub(value, 2)
  local is_ascii = given == 's' and not string.find(text, '[^ -~]')
  if kind == 'i' and (given == 'i' and #text <= 20 or given == 's' and #text <= 15) then
    return (text == '0' or string.find(text, '^%-?[1-9]%d*$')) and text
  elseif is_ascii and (kind == 't' or kind == 'e' and string.find(text, '[A-Za-z]')) then
    return string.lower((string.gsub(text, '[^0-9A-Za-z]', '')))
  elseif kind == 'b' and (given == 'b' or is_ascii) then
    return string.match(text, '^.*[^%z]') or ''
  elseif kind == 'd' and is_ascii then
    return string.match(text, '^%d%d%d%d%-%d%d%-%d%d$')
  end
end

-- Each combination of the family's values. Nothing if one has no spelling, or they are too many.
local function combinations(family, values)
  local all
  for place, kind in string.gmatch(family, '(%d+)([^%dn,])') do
    local list, longer = values[tonumber(place)] or { '?' }, {}
    if #list * (all and #all or 1) > MAX_STAMPS then
      return nil
    end
    for _, value in ipairs(list) do
      local text = spell(kind, value)
      if not text then
        return nil
      end
      for i = 1, all and #all or 1 do
        longer[#longer + 1] = all and all[i] .. ',' .. text or text
      end
    end
    all = longer
  end
  return all
end

-- A family for the branch `? IS NULL` of a condition is not needed if that parameter has a value.
local function is_needed(family, values)
  for place in string.gmatch(family, '(%d+)n') do
    local list = values[tonumber(place)] or {}
    if #list == 1 and list[1] ~= '?' then
      return false
    end
  end
  return true
end

local version, servers = unpack(redis.call('HMGET', KEYS[1], 'version', 'servers'))
if version ~= '1' or not servers then
  return { 'refused', 'no_daemon', 'no daemon with [readers] uses this name and Redis database' }
elseif not string.find('\n' .. servers .. '\n', '\n' .. server .. '\n', 1, true) then
  return { 'refused', 'unknown_server', 'the daemon neither follows nor lists the MySQL server ' .. server }
elseif #sql > 16 * MAX_TEXT then
  return { 'refused', 'too_large', 'the query is longer than 1 MiB' }
end
local text, values, is_bound = normalize()
if not is_bound then
  return { 'refused', 'parameters', 'the query does not have one ? for each parameter' }
elseif #text > MAX_TEXT then
  return { 'refused', 'too_large', 'the query is longer than 64 KiB without its values' }
end

local query = database .. '\0' .. text
local id = redis.sha1hex(query)
local answer = redis.call('HGET', KEYS[1], 'answer:' .. id) or ''
local reason, explanation = string.match(answer, '^refused (%S+) (.*)')
if reason then
  return { 'refused', reason, explanation }
end
local number, token, families = string.match(answer, '^(%d+) (%d+)(.*)')
if not token or token == void_token then
  -- Some proxies accept a key only as KEYS and a number.
  KEYS[2] = KEYS[1] .. ':asked'
  if redis.call('HLEN', KEYS[2]) < MAX_ASKED and redis.call('HSETNX', KEYS[2], id, query) == 1 then
    redis.call('PEXPIRE', KEYS[2], 60000)
    redis.pcall('PUBLISH', name .. ':asked', '')
  end
  return { 'pending' }
end

local prefix = name .. ':{' .. number .. '}'
local reply, place = { 'stamps', token, prefix }, 0
for family in string.gmatch(families, '%S+') do
  local all = not is_needed(family, values) and {} or #reply < 2 * MAX_STAMPS and combinations(family, values)
  for _, joined in ipairs(all or {}) do
    reply[#reply + 1] = prefix .. place .. ':' .. (#joined <= 12 and joined or string.sub(redis.sha1hex(joined), 1, 12))
  end
  if not all then
    reply[#reply + 1] = prefix .. place
  end
  place = place + 1
end
return reply
