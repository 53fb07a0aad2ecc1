# One host's share of a fleet, on the Redis that GOLDCAGE_REDIS_URL names. As root: `honcho start`.
worker: goldcage worker --risk "${GOLDCAGE_WORKER_RISK:-medium}"
control: goldcage control
gateway: goldcage serve
