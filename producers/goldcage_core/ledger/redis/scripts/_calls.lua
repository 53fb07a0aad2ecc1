-- The end of every script, whose own text has become the function `run`. Setting up the library
-- costs more than most calls do, so several may share one run: args.counts then says how many
-- of the remaining arguments belong to each, and the reply is a list of their replies.

if not args.counts then return run(ARGV) end

local replies, at = {}, 2
for place, count in ipairs(args.counts) do
  args = cjson.decode(ARGV[at])
  replies[place] = run({ unpack(ARGV, at, at + count - 1) })
  at = at + count
end
return replies
