-- A session's record, if it is args.tenant's. With args.ending, it is ended first.

local session = current_session(args.id)
if not session or (args.tenant and args.tenant ~= session.tenant) then return reply({}) end
if args.ending then end_session(session, args.ending, args.why) end
return reply({ session = session })
