-- Fails unless the server takes writes. Returns its eviction policy, and '1' on a cluster.
local function probe(key)
  if type(try('ZCARD', key)) == 'number' then
    call('ZADD', key, 'XX', '0', '')
  end
  if STORAGE == 'compact' and call('PTTL', key) == -2 then
    call('SET', key, '', 'XX')
  end
  local function info(section, field)
    local report = try('INFO', section)
    return type(report) == 'string' and string.match(report, field .. ':([%w-]+)') or ''
  end
  return { info('memory', 'maxmemory_policy'), info('cluster', 'cluster_enabled') }
end
