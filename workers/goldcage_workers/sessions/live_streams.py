"""Leads each live stream that a worker is asked for to a port or a process of its session."""

import socket

from goldcage_core.contract.live import Port, Target
from goldcage_core.errors import SessionEnded
from goldcage_core.ledger import Ledger
from goldcage_core.patience import patience
from goldcage_core.policy import PolicyFile
from goldcage_workers.sessions import ports
from goldcage_workers.sessions.registry import PATIENCE, SessionRegistry


class LiveStreams:
    """What `ledger.live.listen` needs of a worker."""

    def __init__(self, ledger: Ledger, sessions: SessionRegistry, policy: PolicyFile) -> None:
        self._ledger, self._sessions, self._policy = ledger, sessions, policy

    def accept(self, session_id: str, target: Target, via: str) -> socket.socket:
        session = self._sessions.get(session_id)
        if not session or session.why_over:
            raise self._ending(session_id)
        session.in_use = True
        if isinstance(target, Port):
            return ports.connect(session, target.number, via, self._policy.current())
        return session.processes.attach(target.job_id)

    def attend(self, session_id: str, target: Target, moved: bool) -> str | None:
        session = self._sessions.get(session_id)
        if not session or session.over.is_set() or session.why_over:
            return f"session {session_id} has ended"
        if moved:
            session.in_use = True
        return None

    def _ending(self, session_id: str) -> SessionEnded:
        with patience(PATIENCE):
            record = self._ledger.sessions.get(session_id)
        if record.live:  # The ledger is about to hear of it.
            return SessionEnded(
                f"session {session_id} has ended; open a new one", "lost", session_id
            )
        return record.ending()
