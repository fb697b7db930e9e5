-- Ends the lease with the token ARGV[1] on the entry KEYS[1]. Returns 0, and writes nothing, if that lease
-- is gone. ARGV[2] is 'v' to store the value ARGV[5], or 'n' for "not found"; the entry then lives for
-- ARGV[3] ms, and is due for a refresh after ARGV[4]. With no ARGV[2], the lease is only given up.
local head = redis.call('GETRANGE', KEYS[1], 0, 46)
local kind, born = string.match(head, '^\255us1([VNL])'), string.sub(head, 6, 18)
if not kind or string.sub(head, 32) ~= ARGV[1] then
  return 0
end
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
local function entry(new_kind, due, value)
  return string.format('\255us1%s%s%013.0f', new_kind, born, due) .. value
end

if ARGV[2] then
  redis.call('SET', KEYS[1], entry(ARGV[2], now + ARGV[4], ARGV[5] or ''), 'PX', ARGV[3])
elseif kind == 'L' then
  redis.call('UNLINK', KEYS[1])
else
  local value = redis.call('GETRANGE', KEYS[1], 47, -1)
  redis.call('SET', KEYS[1], entry(string.lower(kind), now, value), 'KEEPTTL')
end
return 1
