-- Changes the register KEYS[1] for the leader of the term ARGV[2]. ARGV[1] is the operation.
local operation, term = ARGV[1], ARGV[2]
-- Some proxies accept a key only as KEYS and a number.
KEYS[2] = KEYS[1] .. ':asked'

-- Makes the register this term's, and returns it as it was. Barriers are counted anew in each term.
if operation == 'claim' then
  local fields = redis.call('HGETALL', KEYS[1])
  redis.call('HDEL', KEYS[1], 'begun', 'passed')
  redis.call('HSET', KEYS[1], 'version', '1', 'term', term)
  return fields
end

-- A register that was evicted or flushed has no term. A full Redis lets a script write if it deletes first.
if (redis.call('HGET', KEYS[1], 'term') or term) ~= term then
  return 0
end
redis.call('HDEL', KEYS[1], 'version')
redis.call('HSET', KEYS[1], 'version', '1', 'term', term)

if operation == 'show' then
  redis.call('HSET', KEYS[1], 'begun', ARGV[3], 'passed', ARGV[4], 'servers', ARGV[5], 'loaded_by', term)
  if ARGV[6] then
    local time = redis.call('TIME')
    local now = time[1] * 1000 + math.floor(time[2] / 1000)
    redis.call('HSET', KEYS[1], 'applied_ms', string.format('%.0f', now - ARGV[6]))
  end
elseif operation == 'withdraw' then
  redis.call('HDEL', KEYS[1], 'applied_ms')
elseif operation == 'answer' then
  redis.call('HSET', KEYS[1], 'answer:' .. ARGV[3], ARGV[4])
  if ARGV[5] then
    redis.call('HSET', KEYS[1], 'query:' .. ARGV[3], ARGV[5])
  end
  redis.call('HDEL', KEYS[2], ARGV[3])
elseif operation == 'forget' then
  redis.call('HDEL', KEYS[1], 'answer:' .. ARGV[3], 'query:' .. ARGV[3])
end
return 1
