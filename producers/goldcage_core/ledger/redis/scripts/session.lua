-- A session's record, if it is args.tenant's. With args.ending, it is ended first.
-- args.used is its last totals, from its worker.

local session = current_session(args.id)
if not session or (args.tenant and args.tenant ~= session.tenant) then return reply({}) end
if count_used(session, session, args.used) then save_session(session) end
if args.ending then end_session(session, args.ending, args.why) end
return reply({ session = session })
