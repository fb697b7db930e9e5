-- Gives an answer's token KEYS[1] a new value, and returns it. ARGV[1] has 22 random bits. The token lives for a
-- minute, unless a reader prolongs it.
local time = redis.call('TIME')
local token = string.format('%.0f', ARGV[1] * 2 ^ 26 + (time[1] * 1000 + math.floor(time[2] / 1000)) % 2 ^ 26)
redis.call('SET', KEYS[1], token, 'PX', 60000)
return token
