-- Reads or writes the tracked entry KEYS[1]. ARGV starts with the operation, the daemon's name, and '1' in a
-- Cluster or else '0'. docs/formats.md has the rest.
local key, operation, prefix, is_cluster = KEYS[1], ARGV[1], ARGV[2] .. ':', ARGV[3] == '1'
local DAY, LEASE_LIFE, MAX_STAMPS = 86400000, 600000, 3000

-- A hash tag for the key's slot.
local function tag()
  local own = string.match(key, '^[^{]*{([^}]+)}')
  if own or key ~= '' and not string.find(key, '}', 1, true) then
    return own or key
  end
  -- The key can't be put in braces, so find two bytes with the same slot, by running CRC-16 backwards.
  local crc = 0
  for i = 1, #key do
    crc = bit.bxor(crc, string.byte(key, i) * 256)
    for _ = 1, 8 do
      crc = crc >= 0x8000 and bit.bxor(crc * 2, 0x11021) or crc * 2
    end
  end
  for word = crc % 0x4000, 0xffff, 0x4000 do
    local bytes = word
    for _ = 1, 16 do
      bytes = (bytes % 2 == 1 and bit.bxor(bytes, 0x11021) or bytes) / 2
    end
    bytes = struct.pack('>H', bytes)
    if not string.find(bytes, '}', 1, true) then
      return bytes
    end
  end
end

local key_hash = redis.sha1hex(key)
local record_key = prefix .. (is_cluster and '{' .. tag() .. '}' or '') .. '~' .. string.sub(key_hash, 1, 11)
-- Some proxies accept a key only as KEYS and a number. The record is KEYS[2], its lease KEYS[3], and a stamp KEYS[4].
KEYS[2], KEYS[3] = record_key, record_key .. '!'

-- A record starts with its kind and a digest. That covers the key too, as two keys can share a record's name.
local function head(value)
  local digest = tonumber(string.sub(key_hash, -8), 16)
  if value then
    digest = (digest + tonumber(string.sub(redis.sha1hex(value), 1, 8), 16)) % 2 ^ 32
  end
  return struct.pack('>c1I4', value and 'v' or 'n', digest)
end

-- Appends the record's stamps to `list`, each as its key and its token.
local function add_stamps(record, list)
  local at, query = 6, nil
  while at <= #record do
    local number, suffix, token
    if string.byte(record, at) >= 0x80 then
      number, token, at = struct.unpack('>HI6', record, at)
      query, suffix = prefix .. '{' .. number - 0x8000 .. '}', ''
    else
      suffix, token, at = struct.unpack('>Bc0I6', record, at)
    end
    list[#list + 1] = query .. suffix
    list[#list + 1] = string.format('%.0f', token)
  end
  return list
end

-- The reverse, from the tokens by their keys. A query's token comes first, and its stamps share its number.
local function pack_stamps(tokens)
  local stamps_of, items = {}, {}
  for stamp in pairs(tokens) do
    local query = string.match(stamp, '^[^}]*}')
    stamps_of[query] = stamps_of[query] or {}
    if stamp ~= query then
      table.insert(stamps_of[query], stamp)
    end
  end
  for query, stamps in pairs(stamps_of) do
    items[#items + 1] = struct.pack('>HI6', 0x8000 + string.match(query, '(%d+)}'), tonumber(tokens[query]))
    for _, stamp in ipairs(stamps) do
      items[#items + 1] = struct.pack('>Bc0I6', #stamp - #query, string.sub(stamp, #query + 1), tonumber(tokens[stamp]))
    end
  end
  return items
end

-- In a Cluster, that is left to the caller.
local function may_hold(stamps, from)
  for i = from, is_cluster and 0 or #stamps, 2 do
    KEYS[4] = stamps[i]
    if redis.call('GET', KEYS[4]) ~= stamps[i + 1] then
      return false
    end
  end
  return true
end

-- A lease has a ticket, which allows a fill, and an owner, for whom others wait. A caller who takes over from a
-- slow owner shares the ticket, so that whichever load ends first is stored.
local function lease(caller, length)
  local ticket, owner = string.match(redis.call('GET', KEYS[3]) or '', '^(%S+) (%S+)$')
  if owner and owner ~= caller and LEASE_LIFE - redis.call('PTTL', KEYS[3]) < length then
    return false, owner
  end
  redis.call('SET', KEYS[3], (ticket or caller) .. ' ' .. caller, 'PX', LEASE_LIFE)
  return true, ticket or caller
end

local function end_lease(ticket)
  local is_held = string.match(redis.call('GET', KEYS[3]) or '', '^%S+') == ticket
  return is_held and redis.call('UNLINK', KEYS[3])
end

local function set_value(value, ttl)
  if ttl > 0 then
    redis.call('SET', KEYS[1], value, 'PX', ttl)
  else
    redis.call('SET', KEYS[1], value)
  end
end

if operation == 'read' then
  local caller, lease_ms, refresh_ms, trust = ARGV[4], tonumber(ARGV[5]), tonumber(ARGV[6]), ARGV[9]
  local value, record = redis.call('GET', KEYS[1]), redis.call('GET', KEYS[2])
  local is_recorded = record and string.sub(record, 1, 5) == head(value)
  if is_recorded and trust and #record == 5 then
    return { 'data', value and 'v' or 'n', value or '', '' }
  elseif is_recorded and trust ~= '0' and record ~= ARGV[8] then
    local reply = add_stamps(record, { 'hit', value and 'v' or 'n', value or '', '', record_key, record })
    if may_hold(reply, 7) then
      if value and lease_ms > 0 and refresh_ms > 0 and redis.call('PTTL', KEYS[2]) < refresh_ms then
        local is_own, ticket = lease(caller, lease_ms)
        if is_own then
          reply[1], reply[4] = 'refresh', ticket
        end
      end
      return (is_cluster or ARGV[7] == '1') and reply or { unpack(reply, 1, 4) }
    end
  end
  local unverified = trust and not is_recorded and value
  local reply = { 'miss', unverified and 'u' or '', unverified or '', '' }
  if lease_ms > 0 then
    local is_own, ticket = lease(caller, lease_ms)
    reply[1], reply[4] = is_own and 'load' or 'wait', ticket
  end
  return reply
elseif operation == 'fill' then
  local value, ttl = ARGV[5] == 'v' and ARGV[6], tonumber(ARGV[7])
  if not end_lease(ARGV[4]) then
    return { 'lease_lost' }
  end
  local tokens = {}
  for i = 8, #ARGV, 2 do
    if (tokens[ARGV[i]] or ARGV[i + 1]) ~= ARGV[i + 1] then
      return { 'changed' }
    end
    tokens[ARGV[i]] = ARGV[i + 1]
  end
  local items = pack_stamps(tokens)
  if #items > MAX_STAMPS then
    return { 'too_large' }
  elseif not may_hold(ARGV, 8) then
    return { 'changed' }
  end
  redis.call('SET', KEYS[2], head(value) .. table.concat(items), 'PX', ttl > 0 and ttl or DAY)
  if value then
    set_value(value, ttl)
  else
    redis.call('UNLINK', KEYS[1])
  end
  return { 'stored' }
elseif operation == 'put' then
  redis.call('UNLINK', KEYS[2], KEYS[3])
  set_value(ARGV[4], tonumber(ARGV[5]))
  return { 'stored' }
elseif operation == 'keep' then
  local ttl = redis.call('PTTL', KEYS[1])
  if not end_lease(ARGV[4]) or ttl == -2 then
    return { 'lease_lost' }
  end
  redis.call('SET', KEYS[2], head(ARGV[5]), 'PX', ttl > 0 and ttl or DAY)
  return { 'stored' }
elseif operation == 'touch' then
  redis.call('PEXPIRE', KEYS[1], ARGV[4])
  redis.call('PEXPIRE', KEYS[2], ARGV[4])
  return { 'touched' }
elseif operation == 'release' then
  end_lease(ARGV[4])
  return { 'released' }
elseif operation == 'evict' then
  redis.call('UNLINK', KEYS[1], KEYS[2], KEYS[3])
  return { 'evicted' }
end
return redis.error_reply('unknown operation')
