"""One tenant's MCP connections over HTTP, and the session that each holds."""

import hashlib
import secrets
from typing import Any

from goldcage_core.ledger.redis.connection import RedisConnection, milliseconds

MOST = 10_000
KEEP = 7 * 86_400
"""Seconds that a silent connection is remembered. Its sandbox is not kept so long."""
_CANCELLED = "-"


class Connections:
    """One tenant's MCP connections.

    A call gives None for a connection that has ended, or is another tenant's.
    """

    def __init__(self, connection: RedisConnection, tenant: str) -> None:
        self._connection, self._tenant = connection, tenant

    def open(self) -> str:
        made = secrets.token_hex(16)
        self._script("open", made, most=MOST)
        return made

    def held(self, connection: str) -> str | None:
        return self._held("get", connection)

    def swap(self, connection: str, old: str, new: str) -> str | None:
        return self._held("swap", connection, old=old, new=new)

    def end(self, connection: str) -> str | None:
        return self._held("end", connection)

    def running(self, connection: str, call: str, job_id: str) -> bool:
        """Notes a call's job. False if the call's cancellation came first."""
        return _CANCELLED not in self._note(connection, call, job_id)

    def cancel(self, connection: str, call: str) -> list[str]:
        """Notes that a call is cancelled, and gives its jobs."""
        return [each for each in self._note(connection, call, _CANCELLED) if each != _CANCELLED]

    def _note(self, connection: str, call: str, what: str) -> list[str]:
        name = hashlib.sha256(call.encode(errors="replace")).hexdigest()[:16]
        _, *notes = self._script("note", connection, note=f"{name} {what}")
        return [each.decode().split()[1] for each in notes if each.startswith(name.encode())]

    def _held(self, op: str, connection: str, **args: str) -> str | None:
        (held,) = self._script(op, connection, **args)
        return None if held is False else str(held)

    def _script(self, op: str, connection: str, **args: Any) -> list[Any]:
        return self._connection.script(
            "connections",
            op=op,
            tenant=self._tenant,
            id=connection,
            keep=milliseconds(KEEP),
            **args,
        )
