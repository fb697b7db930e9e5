-- Renews the sources ARGV[2] and on in the list KEYS[1], and drops those that nobody has renewed for ARGV[1]
-- seconds. So while instances have different configs, the list has the sources of them all.
local now = tonumber(redis.call('TIME')[1])
local old = redis.call('HGETALL', KEYS[1])
-- A full Redis lets a script write if its first write is a delete.
redis.call('HDEL', KEYS[1], '')
for i = 2, #ARGV do
  redis.call('HSET', KEYS[1], 'version', 1, 'source:' .. ARGV[i], now)
end
for i = 1, #old, 2 do
  local renewed = tonumber(redis.call('HMGET', KEYS[1], old[i])[1]) or 0
  if old[i] ~= 'version' and now - renewed > tonumber(ARGV[1]) then
    redis.call('HDEL', KEYS[1], old[i])
  end
end
