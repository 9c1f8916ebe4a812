-- The first argument is a JSON object of named inputs. Payloads and other bytes follow it.
local args = cjson.decode(ARGV[1])
local taken = 1

local function next_argument()
  taken = taken + 1
  return ARGV[taken]
end
