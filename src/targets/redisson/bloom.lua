-- Sets bits of a Redisson Bloom filter, if the application has created it.
-- KEYS: the bitmap and its config. ARGV: the size and hash count that the bits are for, then the bits.
local config = redis.call('HMGET', KEYS[2], 'size', 'hashIterations')
if not config[1] then
  return 0
end
if config[1] ~= ARGV[1] or config[2] ~= ARGV[2] then
  return redis.error_reply('ERR its config has just changed, or is not that of a Bloom filter')
end
for bit = 3, #ARGV do
  redis.call('SETBIT', KEYS[1], ARGV[bit], 1)
end
return 0
