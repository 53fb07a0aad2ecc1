-- Commits args.saved as the state of the session that args.token holds, and lets the session go.
-- With args.resume it is moving, and waits for no call. args.used is the holder's last totals.

local session = current_session(args.id)
if not session then return reply({}) end
if args.token == (session.token or session.last_token) then
  if count_used(session, session, args.used) then save_session(session) end
end
if session.token ~= args.token then return reply({ session = session }) end

if pauses.commit(session, args.saved) then
  if args.resume then session.moves = (session.moves or 0) + 1 end
  pauses.let_go(session, args.resume and 0 or nil)
else
  pauses.lose(session, pauses.LAPSED)
end
return reply({ session = session })
