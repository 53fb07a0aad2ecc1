-- Strikes off the worker args.id.

lease_clock(true)
forget_worker(args.id)
return reply({})
