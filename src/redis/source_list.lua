-- Renews the sources ARGV[2] and on in the list KEYS[1], and drops those that nobody renews. So while instances
-- have different configs, the list has the sources of them all. Each calls this every ARGV[1] seconds.
local interval = tonumber(ARGV[1])
local old = redis.call('HGETALL', KEYS[1])
if #old == 0 and #ARGV == 1 then
  return
end
local now, life = tonumber(redis.call('TIME')[1]), 3 * interval
local state = redis.call('HMGET', KEYS[1], 'renewed', 'unsettled')
local silence, unsettled = now - (tonumber(state[1]) or 0), tonumber(state[2])

local renewed = {}
for i = 1, #old, 2 do
  local source = string.match(old[i], '^source:(.*)')
  if source then
    -- If no instance has got through, the time proves nothing about any one of them.
    renewed[source] = silence > 1.5 * interval and now or tonumber(old[i + 1]) or 0
  end
  -- A full Redis lets a script write if its first write is a delete.
  redis.call('HDEL', KEYS[1], old[i])
end
redis.call('HDEL', KEYS[1], '')
for i = 2, #ARGV do
  renewed[ARGV[i]] = now
end

local sources = {}
for source, time in pairs(renewed) do
  if now - time <= life then
    sources[#sources + 1] = source
    redis.call('HSET', KEYS[1], 'source:' .. source, time)
  end
end
if #sources == 0 then
  return
end
table.sort(sources)
redis.call('HSET', KEYS[1], 'version', 1, 'renewed', now, 'sources', table.concat(sources, ' '))

-- A list that is new, or may have been restored, lacks the sources of instances that have yet to renew it.
if silence > life then
  unsettled = now
end
if unsettled and now - unsettled < 2 * interval then
  redis.call('HSET', KEYS[1], 'unsettled', unsettled)
end
