package redis

// Redis has no snapshots, so while one is being read each commit first keeps
// what it is about to change. It knows to by a '*' at the end of the shard's
// fence, which it reads anyway, so no node has to be told.
//
// The shard's #snapshot hash has the snapshot's #id, the milliseconds #until
// which its reader is known to live, and a field for each collection that was
// written or read since it began. That is "-" if nothing need be kept, and
// otherwise "HOW TYPE LAST": HOW is "changed" or "dropped", and LAST a stream's
// last entry as the snapshot began. Beside such a collection lie:
//
//	KEY#undo  for a hash or sorted set, a hash of each member that was written to
//	          its former value, which is empty if there was none; for a stream, a
//	          sorted set of "PADDED-ID:BLOCK" for each entry that was erased
//	KEY#was   the collection itself, if it was dropped

// padInLua defines pad, which makes entry ids sort as text.
const padInLua = `
local function pad(id) return string.rep('0', 22 - #id) .. id end`

// keepInLua defines two functions for commitScript.
//
// watching tells whether a shard's snapshot is still to be served, or gives nil
// if commits must wait at its #gate. It gives the snapshot up once the gate is
// overdue, and while the slot migrates, when its keys may be out of reach.
//
// keep saves what one command would change.
const keepInLua = padInLua + `
local function watching(base)
  if type(redis.pcall('EXISTS', base .. '#absent', base .. '#fence')) ~= 'number' then return false end
  local gate = redis.call('HGET', base .. '#snapshot', '#gate')
  if not gate then return true end` + nowInLua + `
  if now < tonumber(gate) then return nil end
  return false
end
local function keep(base, verb, key, first, last)
  local call, states, undo = redis.call, base .. '#snapshot', key .. '#undo'
  local state = call('HGET', states, key)
  if not state then
    local kind = call('TYPE', key).ok
    local top = kind == 'stream' and call('XREVRANGE', key, '+', '-', 'COUNT', 1)[1]
    state = (top or kind == 'hash' or kind == 'zset') and 'changed ' .. kind .. ' ' .. (top and top[1] or '+') or '-'
    call('HSET', states, key, state)
  end
  local kind, top = string.match(state, '^changed (.+) (.+)')
  if not kind or verb == 'XADD' then return end
  if verb == 'UNLINK' then
    if call('EXISTS', key) == 1 then call('RENAME', key, key .. '#was') end
    return call('HSET', states, key, 'dropped ' .. kind .. ' ' .. top)
  end
  for i = verb == 'ZADD' and first + 1 or first, last, (verb == 'HSET' or verb == 'ZADD') and 2 or 1 do
    local m = ARGV[i]
    if kind == 'stream' then
      local entry = pad(m) <= pad(top) and call('XRANGE', key, m, m)[1]
      if entry then call('ZADD', undo, 0, pad(m) .. ':' .. entry[2][2]) end
    else
      call('HSETNX', undo, m, call(kind == 'hash' and 'HGET' or 'ZSCORE', key, m) or '')
    end
  end
end`

// watchScript takes a step in the life of a snapshot. Each may be taken twice.
//
//	begin  starts it, unless a living reader has another
//	open   lets commits through its gate
//	renew  says that its reader lives
//	end    removes it, and any whose reader has died
//
//	KEYS: each shard's fence
//	ARGV: the step, the snapshot's id, the milliseconds that its reader has to
//	      renew it, and those that commits may wait at its gate, or 0
//	result: 1, or 0 if it cannot begin
var watchScript = newScript(`#!lua flags=allow-oom` + nowInLua + `
local call, step, id = redis.call, ARGV[1], ARGV[2]
local function after(ms) return string.format('%.0f', now + ms) end
local function reader(fence)
  local states = string.gsub(fence, 'fence$', 'snapshot')
  local holder, ends = unpack(call('HMGET', states, '#id', '#until'))
  return states, holder, holder and tonumber(ends) < now
end
local function finish(fence, states)
  local value = call('GET', fence)
  if value and string.sub(value, -1) == '*' then call('SET', fence, string.sub(value, 1, -2)) end
  local fields = call('HGETALL', states)
  for i = 1, #fields, 2 do
    if string.find(fields[i + 1], ' ') then call('UNLINK', fields[i] .. '#undo', fields[i] .. '#was') end
  end
  call('UNLINK', states)
end
if step == 'begin' then
  for _, fence in ipairs(KEYS) do
    local _, holder, dead = reader(fence)
    if holder and holder ~= id and not dead then return 0 end
  end
end
for _, fence in ipairs(KEYS) do
  local states, holder, dead = reader(fence)
  if step == 'begin' and holder ~= id then
    finish(fence, states)
    call('HSET', states, '#id', id, '#until', after(ARGV[3]))
    if ARGV[4] ~= '0' then call('HSET', states, '#gate', after(ARGV[4])) end
    call('SET', fence, (call('GET', fence) or ':0') .. '*')
  elseif step == 'end' and (holder == id or dead) then
    finish(fence, states)
  elseif step == 'open' and holder == id then
    call('HDEL', states, '#gate')
  elseif step == 'renew' and holder == id then
    call('HSET', states, '#until', after(ARGV[3]))
  end
end
return 1`)

// intactInLua starts a script that reads a snapshot, and fails it unless every commit since has served that.
//
//	KEYS: the shard's fence, and its key that is absent, so that a slot which migrates refuses the script
//	ARGV: the snapshot's id, and then the script's own
const intactInLua = `#!lua flags=allow-oom
local call, states = redis.call, string.gsub(KEYS[1], 'fence$', 'snapshot')
if call('HGET', states, '#id') ~= ARGV[1] or string.sub(call('GET', KEYS[1]) or '', -1) ~= '*' then
  return redis.error_reply('ERR the snapshot was lost to a restart, a failover, a slot migration or a long pause')
end`

// writtenScript lists the keys of the collections that were there as the snapshot began, and were written since.
var writtenScript = newScript(intactInLua + `
local fields, keys = call('HGETALL', states), {}
for i = 1, #fields, 2 do
  if string.find(fields[i + 1], ' ') then keys[#keys + 1] = fields[i] end
end
return keys`)

// pageScript reads collections as they were, and frees what was kept of each
// that it finishes. A stream is merged with its erased entries. Of the others it
// reads the members that were not written, and then the undo hash, so a member
// that is written in between comes twice.
//
//	ARGV: the id; the bytes to stop at; where to go on in the first collection,
//	      which is "" at its start; the collections' keys
//	result: where to go on in the last one, or "" if it is finished; then for
//	        each one a list of its type and its ids or keys, each with its value
var pageScript = newScript(intactInLua + padInLua + `
local room, at, result, out = tonumber(ARGV[2]), ARGV[3], {''}, nil
local function emit(key, value)
  local n = #out
  out[n + 1], out[n + 2], room = key, value, room - #key - #value - 128
end
local function stream(key, undo, top)
  local function live() return call('XRANGE', key, at == '' and '-' or '(' .. at, top, 'COUNT', 1)[1] end
  local function erased() return undo and call('ZRANGE', undo, at == '' and '-' or '(' .. pad(at) .. ';', '+', 'BYLEX', 'LIMIT', 0, 1)[1] end
  local entry, kept = live(), erased()
  while (entry or kept) and room > 0 do
    if kept and not (entry and pad(entry[1]) < string.sub(kept, 1, 22)) then
      at = string.match(kept, '^0*(%d+%-1)')
      emit(at, string.sub(kept, 24))
      kept = erased()
    else
      at = entry[1]
      emit(at, entry[2][2])
      entry = live()
    end
  end
  if not (entry or kept) then at = '' end
end
local function members(key, undo, kind)
  local function unwritten(m, value)
    if not undo or call('HEXISTS', undo, m) == 0 then emit(m, value) end
  end
  repeat
    local undoing, cursor = string.sub(at, 1, 1) == 'u', string.sub(at, 2)
    if kind == 'zset' and not undoing then
      local page = call('ZRANGE', key, '(' .. cursor, '+', 'BYLEX', 'LIMIT', 0, 64)
      for _, m in ipairs(page) do unwritten(m, '') end
      cursor = page[64]
    else
      local page = call('HSCAN', undoing and undo or key, cursor == '' and 0 or cursor, 'COUNT', 16)
      for i = 1, #page[2], 2 do
        local m, value = page[2][i], page[2][i + 1]
        if not undoing then unwritten(m, value) elseif value ~= '' then emit(m, value) end
      end
      cursor = page[1] ~= '0' and page[1]
    end
    at, room = cursor and (undoing and 'u' or 'l') .. cursor or undo and not undoing and 'u' or '', room - 2048
  until at == '' or room <= 0
end
for i = 4, #ARGV do
  local key = ARGV[i]
  local state = call('HGET', states, key)
  local how, kind, top = string.match(state or '', '^(.+) (.+) (.+)')
  local source, undo = how == 'dropped' and key .. '#was' or key, how and key .. '#undo'
  out = {kind or state and 'none' or call('TYPE', key).ok}
  result[i - 2] = out
  if out[1] == 'stream' then stream(source, undo, top or '+') elseif out[1] ~= 'none' then members(source, undo, out[1]) end
  if at ~= '' then break end
  call('HSET', states, key, '-')
  if how then call('UNLINK', undo, key .. '#was') end
  if room <= 0 then break end
end
result[1] = at
return result`)
