-- What Redis gives a script.
std = 'lua51'
read_globals = { 'ARGV', 'bit', 'cjson', 'redis', 'struct' }
globals = { 'KEYS' }
exclude_files = { '**/target/**' }
