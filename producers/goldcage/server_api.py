"""What Goldcage's own servers may use of the client, besides its public names.

The gateway drives the clients' own calls, for many tenants, on connections that it shares among
them. This module is the whole of that interface. It is not for other programs, and may change in
any release.
"""

from goldcage._backends.base import Backend, Group, Item, Placed
from goldcage._backends.calls import END, OUTAGE_PAUSE, Call, Deadline, Sleep
from goldcage._backends.redis.backend import RedisBackend, time_to_look, unserved
from goldcage._backends.redis.sessions import RedisSessions
from goldcage._client.asynchronous import Actions

__all__ = [
    "END",
    "OUTAGE_PAUSE",
    "Actions",
    "Backend",
    "Call",
    "Deadline",
    "Group",
    "Item",
    "Placed",
    "RedisBackend",
    "RedisSessions",
    "Sleep",
    "time_to_look",
    "unserved",
]
