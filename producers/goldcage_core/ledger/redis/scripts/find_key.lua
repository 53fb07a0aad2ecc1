-- The record of the key args.id (keys.py). With args.signin, only while that sign-in lasts.

if args.signin and call("GET", key("signin", args.signin)) ~= args.id then return reply({}) end
return reply({}, call("HGET", key("apikeys"), args.id))
