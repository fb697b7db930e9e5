-- Reads the mark KEYS[1], or replaces it if it and the server are as the caller last saw them.
-- ARGV[1] stands for the server's identity where INFO is not allowed. To write: ARGV[2] is the
-- identity expected, or empty for any. ARGV[3] says which marks may be replaced: 'same' for one of
-- the term ARGV[4] with a beat from ARGV[5] to ARGV[6], 'same or none', or 'any'. Fields and values follow.
local function info(section, name)
  local text = redis.pcall('INFO', section)
  return type(text) == 'string' and string.match(text, name .. ':(%x+)') or ARGV[1]
end

-- A restart changes the first part; a failover or a full resynchronisation, the second.
local server = info('server', 'run_id') .. '/' .. info('replication', 'master_replid')
local time = redis.call('TIME')
local now_ms = time[1] .. string.format('%03d', math.floor(time[2] / 1000))
if #ARGV == 1 then
  return { server, now_ms, redis.call('HGETALL', KEYS[1]) }
end

if ARGV[2] ~= '' and ARGV[2] ~= server then
  return { 'other server', server }
end
local term, beat = unpack(redis.call('HMGET', KEYS[1], 'term', 'beat'))
beat = tonumber(beat) or 0
local same = (term or '') == ARGV[4] and beat >= tonumber(ARGV[5]) and beat <= tonumber(ARGV[6])
local evicted = not term and ARGV[3] == 'same or none'
if not (same or evicted or ARGV[3] == 'any') then
  return { 'other mark', server }
end

-- A full Redis lets a script write if its first write is a delete. One field stays, because in a
-- slot that is migrating, a key that is gone counts as moved. The long fields stay until
-- they are given again.
local old = redis.call('HGETALL', KEYS[1])
local lasting = { version = true, summary = true, rules = true, adopted = true, definitions = true }
local fields = { 'written_ms' }
for i = 1, #old, 2 do
  if not lasting[old[i]] then fields[#fields + 1] = old[i] end
end
redis.call('HDEL', KEYS[1], unpack(fields))
redis.call('HSET', KEYS[1], 'written_ms', now_ms, unpack(ARGV, 7))
return { evicted and 'restored' or 'written', server }
