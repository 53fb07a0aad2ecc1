-- Puts back the message of args.id, which a worker took from args.queue and cannot use.

local list = messages(args.queue)
if call("ZSCORE", key("sent", args.queue), args.id) and not call("LPOS", list, args.id) then
  call("LPUSH", list, args.id)
end
return reply({})
