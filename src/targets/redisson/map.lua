-- Removes fields from a Redisson map, and then tells its local caches, in one step as Redisson does.
-- KEYS: the hash, then the sorted sets in which an RMapCache tracks its fields.
-- ARGV: the channel, the message, "1" if the channel may be a sharded one, then the fields.
local found = 0
if #ARGV > 3 then
  found = redis.call('HDEL', KEYS[1], unpack(ARGV, 4))
end
for set = 2, found > 0 and #KEYS or 0 do
  -- Some proxies accept a key only as KEYS and a number.
  KEYS[2] = KEYS[set]
  redis.call('ZREM', KEYS[2], unpack(ARGV, 4))
end
redis.call('PUBLISH', ARGV[1], ARGV[2])
-- In a Cluster, Redisson subscribes with SSUBSCRIBE, which came with Redis 7.
if ARGV[3] == '1' and redis.REDIS_VERSION_NUM then
  redis.call('SPUBLISH', ARGV[1], ARGV[2])
end
return found
