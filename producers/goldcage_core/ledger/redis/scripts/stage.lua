-- Stores the fields and values ARGV[2..] under upload:ID, in the room that was reserved for them.
-- They are a large input on its way in, or a job's archive. With args.drop, it gives up on them.

local staged, name = key("upload", args.id), "in:" .. args.id
if args.drop then
  call("UNLINK", staged)
  drop_charge(name)
  return reply({ outcome = "ok" })
end

local charge = load_charge(name)
if not charge then return reply({ outcome = "lost" }) end
local size = 0
for at = 2, #ARGV, 2 do
  size = size + call("HSET", staged, ARGV[at], ARGV[at + 1]) * #ARGV[at + 1]
end
spend(name, charge, size)
call("PEXPIRE", staged, STAGED_FOR)
call("ZADD", key("charge-ends"), now + STAGED_FOR, name)
return reply({ outcome = "ok" })
