-- Where a task's hash has its errors. Each is stored as "COUNT ATTEMPT TIME WORKER JSON".

-- The first error and the last four are kept.
function errors.field(count)
  return "error" .. (tonumber(count) == 1 and 0 or 1 + count % 4)
end

function errors.json_in(stored)
  return stored:match("^%S+ %S+ %S+ %S* (.*)$")
end
