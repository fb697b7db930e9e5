-- Sets KEYS[1] to ARGV[2], for ARGV[3] ms unless that is 0. Returns 'late' instead once the time is past
-- ARGV[1], in ms since 1970. With ARGV[4], returns 'changed' unless the key is as that says: '' for missing,
-- or '=' and its text.
local time = redis.call('TIME')
if time[1] * 1000 + time[2] / 1000 > tonumber(ARGV[1]) then
  return 'late'
end
if ARGV[4] then
  local old = redis.pcall('GET', KEYS[1])
  if type(old) == 'table' or (old and '=' .. old or '') ~= ARGV[4] then
    return 'changed'
  end
end
if ARGV[3] == '0' then
  redis.call('SET', KEYS[1], ARGV[2])
else
  redis.call('SET', KEYS[1], ARGV[2], 'PX', ARGV[3])
end
return 'stored'
