"""Counts one tenant's sandboxes that MCP's clients hold by a handle."""

from typing import Any

from goldcage_core.contract.options import DAY
from goldcage_core.ledger.redis.connection import RedisConnection, milliseconds

KEEP = 2 * DAY
"""Seconds for which the count outlasts its last change, which is longer than any such sandbox."""


class HandleCount:
    """One tenant's places for handles. A place is free again when its session has ended."""

    def __init__(self, connection: RedisConnection, tenant: str) -> None:
        self._connection, self._tenant = connection, tenant

    def take(self, name: str, most: int, seconds: float) -> bool:
        """Keeps a place for `seconds`, unless there are `most` already. It is safe to repeat."""
        return bool(self._script("take", name, most=most, within=milliseconds(seconds)))

    def fill(self, name: str, session_id: str) -> None:
        self._script("fill", name, session=session_id)

    def give_back(self, name: str) -> None:
        self._script("give_back", name)

    def _script(self, op: str, name: str, **args: Any) -> object:
        (done,) = self._connection.script(
            "handles", op=op, tenant=self._tenant, digest=name, keep=milliseconds(KEEP), **args
        )
        return done
