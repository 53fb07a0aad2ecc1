"""The ports of one session that have been asked for: their record, and their connections."""

import logging
import threading
import weakref

from goldcage_core.errors import GoldcageError, InvalidAction
from goldcage_core.policy import Policy
from goldcage_core.policy.grants import no_ports
from goldcage_core.stream_socket import StreamSocket
from goldcage_workers.attempts.audit import AttemptAudit

log = logging.getLogger(__name__)

MAX_OPENED = 1000
"""Pairs of a port and an asker in one session. Each is an entry, so a scan must end somewhere."""
MAX_REFUSALS = 100
"""Those of one session that are recorded."""
TOO_MANY = f"a session may open {MAX_OPENED:,} ports, counting each once for each asker"


class OpenPorts:
    """Lets a port be opened only once that is on record, and only while the policy allows it."""

    def __init__(self, audit: AttemptAudit, profile: str | None) -> None:
        self._audit, self._profile = audit, profile
        self._lock = threading.Lock()
        self._opened: set[tuple[int, str]] = set()
        self._refused: set[tuple[int, str, str]] = set()
        self._connections = weakref.WeakSet[StreamSocket]()

    def admit(self, port: int, via: str, policy: Policy) -> None:
        """Raises unless the policy allows the port and the audit log has it."""
        with self._lock:
            if why := policy.ports_refusal(self._profile):
                self._record_refusal(port, via, policy, why)
                raise no_ports(why)
            if (port, via) in self._opened:
                return
            if len(self._opened) >= MAX_OPENED:
                self._record_refusal(port, via, policy, TOO_MANY)
                raise InvalidAction(f"{TOO_MANY}; use one that it has opened, or a new session")
            if not self._record(port, via, policy, None):
                raise GoldcageError(
                    f"port {port} stays shut, as the session's worker cannot write its audit log; "
                    "tell the operator"
                )
            self._opened.add((port, via))

    def keep(self, connection: StreamSocket) -> StreamSocket:
        """Notes a connection, so that `hold_to` can break it."""
        with self._lock:
            self._connections.add(connection)
        return connection

    def hold_to(self, policy: Policy) -> None:
        """Breaks every connection, if the policy no longer allows ports."""
        if not (why := policy.ports_refusal(self._profile)):
            return
        with self._lock:
            connections = list(self._connections)
            self._connections.clear()
        for connection in connections:
            connection.cut(str(no_ports(why)))

    def _record_refusal(self, port: int, via: str, policy: Policy, why: str) -> None:
        new = (port, via, why) not in self._refused and len(self._refused) < MAX_REFUSALS
        if new and self._record(port, via, policy, why):
            self._refused.add((port, via, why))

    def _record(self, port: int, via: str, policy: Policy, denial: str | None) -> bool:
        try:
            self._audit.port(port, via, policy.digest, denial)
        except GoldcageError as error:  # It names the host's folders, which no tenant is told.
            log.error("a port is not in the audit log", extra={"cause": str(error)})
            return False
        return True
