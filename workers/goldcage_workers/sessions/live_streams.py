"""Leads each live stream that a worker is asked for to a port or a process of its session."""

import socket
from contextlib import suppress

from goldcage_core.contract.live import Port, Target
from goldcage_core.errors import GoldcageError, JobNotFound, SessionPaused
from goldcage_core.ledger import Ledger
from goldcage_core.patience import patience
from goldcage_core.policy import PolicyFile
from goldcage_workers.sessions import ports
from goldcage_workers.sessions.live_session import LiveSession
from goldcage_workers.sessions.processes import BETWEEN_WORKERS
from goldcage_workers.sessions.registry import PATIENCE, SessionRegistry

ADOPTION_SECONDS = 1.0


class LiveStreams:
    """What `ledger.live.listen` needs of a worker."""

    def __init__(self, ledger: Ledger, sessions: SessionRegistry, policy: PolicyFile) -> None:
        self._ledger, self._sessions, self._policy = ledger, sessions, policy

    def accept(self, session_id: str, target: Target, via: str) -> socket.socket:
        """Raises `SessionPaused` if the session, or the process, is not here yet or any more."""
        session = self._sessions.get(session_id)
        if not session or session.why_over or session.leaving:
            raise self._absence(session_id)
        session.in_use = True
        try:
            if isinstance(target, Port):
                return ports.connect(session, target.number, via, self._policy.current())
            self._await_adoption(session, target.job_id)
            return session.processes.attach(target.job_id)
        except GoldcageError:
            if session.leaving:
                raise SessionPaused(BETWEEN_WORKERS) from None
            raise

    def attend(self, session_id: str, target: Target, moved: bool) -> str | None:
        session = self._sessions.get(session_id)
        if not session or session.over.is_set() or session.why_over:
            return f"session {session_id} has ended, or has left its worker"
        if moved:
            session.in_use = True
        return None

    def _await_adoption(self, session: LiveSession, job_id: str) -> None:
        if session.processes.await_process(job_id, 0):
            return
        with patience(PATIENCE), suppress(JobNotFound):
            job = self._ledger.results.unfinished(job_id)
            carried = job and job.session == session.id and job.pid
            if carried and not session.processes.await_process(job_id, ADOPTION_SECONDS):
                raise SessionPaused(BETWEEN_WORKERS)

    def _absence(self, session_id: str) -> GoldcageError:
        with patience(PATIENCE):
            record = self._ledger.sessions.get(session_id)
        return SessionPaused(BETWEEN_WORKERS) if record.live else record.ending()
