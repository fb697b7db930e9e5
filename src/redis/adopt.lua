-- Sets the field `adopted` of the mark KEYS[1] to ARGV[1]. Returns 0 if there is no mark.
if not redis.call('HMGET', KEYS[1], 'version')[1] then
  return 0
end
-- A full Redis lets a script write if its first write is a delete.
redis.call('HDEL', KEYS[1], 'adopted')
redis.call('HSET', KEYS[1], 'adopted', ARGV[1])
return 1
