# For selene: what Redis adds to Lua 5.1.
base: lua51
globals:
  ARGV: { any: true }
  KEYS: { any: true }
  bit: { any: true }
  cjson: { any: true }
  redis: { any: true }
  struct: { any: true }
