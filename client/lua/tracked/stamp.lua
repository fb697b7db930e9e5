-- Reads or creates the stamps KEYS, as query.lua named them. ARGV has the token that it gave, some random text,
-- the entry's TTL in ms or 0, and the age in ms of the snapshot that the query will read, or 0.
-- Returns { 'void' }, or { 'taken', the age in ms of the youngest stamp, key, token, key, token... }.
if redis.call('GET', KEYS[1]) ~= ARGV[1] then
  return { 'void' }
end
local DAY, HOUR, LONGEST_LOAD, TIMES = 86400000, 3600000, 60000, 2 ^ 26
local ttl, snapshot_age = (ARGV[3] == '0' and DAY or ARGV[3]) + LONGEST_LOAD, tonumber(ARGV[4])
local time = redis.call('TIME')
local now = (time[1] * 1000 + math.floor(time[2] / 1000)) % TIMES
-- A token is 22 random bits, and 26 bits of the time at which it was made.
local random = tonumber(string.sub(redis.sha1hex(ARGV[2] .. time[2]), 1, 6), 16) % 2 ^ 22
local new_token = string.format('%.0f', random * TIMES + now)

local function take(key)
  -- Some proxies accept a key only as KEYS and a number.
  KEYS[1] = key
  local token = redis.call('GET', KEYS[1])
  if not token then
    redis.call('SET', KEYS[1], new_token, 'PX', ttl)
    return new_token, 0
  end
  -- With some to spare, so that few reads write: each write drops the local copies that depend on the stamp.
  if redis.call('PTTL', KEYS[1]) < ttl - LONGEST_LOAD / 2 then
    redis.call('PEXPIRE', KEYS[1], ttl)
  end
  -- After the clock was set back, a token seems to be from the future.
  local age = (now - token % TIMES) % TIMES
  return token, age < TIMES - HOUR and math.max(age - 1, 0) or 0
end

local reply, youngest = { 'taken', '' }, TIMES
for _, key in ipairs(KEYS) do
  local token, age = take(key)
  -- A stamp that is younger than the snapshot may have missed a change. Its family's stamp misses none.
  local family = age < snapshot_age and string.match(key, '^([^}]*}%d+):')
  if family then
    key, token, age = family, take(family)
  end
  youngest = math.min(youngest, age)
  reply[#reply + 1] = key
  reply[#reply + 1] = token
end
reply[2] = string.format('%.0f', youngest)
return reply
