-- A session's record, if it is args.tenant's. First it is closed with args.close, or woken with
-- args.resume, or given args.deadline. Or its holder, who has args.token, says that its sandbox is
-- gone: args.lost is why, args.used is its last totals, and with args.final even a durable session
-- ends.

local session = current_session(args.id)
if not session or (args.tenant and args.tenant ~= session.tenant) then return reply({}) end

if args.close then
  end_session(session, "closed")
elseif args.deadline and not session.ended then
  session.deadline = args.deadline
  session.deadline_at = session.opened and (session.paused and session.paused_at or now) + args.deadline
  save_session(session)
elseif args.resume and session.paused then
  session.active = session.paused_at
  save_session(session)
  pauses.wake(session)
elseif args.lost and not session.paused then
  if args.token and args.token ~= (session.token or session.last_token) then
    return reply({ session = session })
  end
  if count_used(session, session, args.used) then save_session(session) end
  if args.final then end_session(session, "lost", args.lost) else pauses.lose(session, args.lost) end
end
return reply({ session = session })
