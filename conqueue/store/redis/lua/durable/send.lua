-- Store a message for a task. Inputs: id, name, message_id; then the value.
-- Replies "sent", "repeated", "unknown", "too many", "too large", "group", or the task's last status.
--use mail, once, records, results, tasks, waits
if records.are_format_1() then return records.refusal("messages") end
return once.run(function()
  if args.message_id and mail.has_had(args.id, args.name, args.message_id) then return "repeated" end
  local task = tasks.load_to_change(args.id)
  if not task then return results.task_exists(args.id) and "succeeded" or "unknown" end
  if task.kind == "g" then return "group" end
  if task.cancelled or tasks.ENDED[task.status] then return task.cancelled and "cancelled" or task.status end
  local limit = mail.put(args.id, args.name, args.message_id, next_argument())
  if limit then return limit end
  if not task.durable then tasks.save(task, "durable", "1") end
  waits.look_again(task)
  return "sent"
end)
