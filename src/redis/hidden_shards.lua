-- What tells the server that has KEYS[1] from others: its run id, and whether it has the mark KEYS[2].
local text = redis.pcall('INFO', 'server')
local run_id = type(text) == 'string' and string.match(text, 'run_id:(%x+)') or ''
local has_mark = #KEYS > 1 and redis.call('HMGET', KEYS[2], 'version')[1]
return run_id .. (has_mark and ' marked' or '')
