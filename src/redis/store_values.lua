-- Sets each key, unless the time is past ARGV[1], in ms since 1970. Three arguments follow for each key:
-- its value; its life in ms, or 0 for no end; and what it must hold now: '' for anything, '-' for nothing,
-- or '=' and a text. Returns a letter for each key: s(tored), l(ate) or c(hanged).
local time = redis.call('TIME')
if time[1] * 1000 + time[2] / 1000 > tonumber(ARGV[1]) then
  return string.rep('l', #KEYS)
end
local verdicts = {}
for index = 1, #KEYS do
  -- Some proxies accept a key only as KEYS and a number.
  KEYS[1] = KEYS[index]
  local value, life, expected = ARGV[3 * index - 1], ARGV[3 * index], ARGV[3 * index + 1]
  local old = expected ~= '' and redis.pcall('GET', KEYS[1])
  if expected ~= '' and (type(old) == 'table' or (old and '=' .. old or '-') ~= expected) then
    verdicts[index] = 'c'
  elseif life == '0' then
    verdicts[index] = redis.call('SET', KEYS[1], value) and 's'
  else
    verdicts[index] = redis.call('SET', KEYS[1], value, 'PX', life) and 's'
  end
end
return table.concat(verdicts)
