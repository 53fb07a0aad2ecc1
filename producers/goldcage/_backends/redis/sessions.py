"""Sessions for whoever may reach Redis: a client, or a gateway on a tenant's behalf."""

import socket
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeVar, cast

from goldcage._backends.calls import Call, Deadline
from goldcage._backends.redis.addresses import make_url
from goldcage._backends.redis.backend import RedisBackend
from goldcage._backends.sessions import (
    answer_of,
    check_begun,
    check_opened,
    closed_unless_opened,
    result_of,
)
from goldcage_core.contract.ids import new_id
from goldcage_core.contract.inbox import Inbox
from goldcage_core.contract.job_summary import JobSummary
from goldcage_core.contract.live import Target
from goldcage_core.contract.operation_jobs import FETCHES
from goldcage_core.contract.operations import (
    FileOperation,
    Open,
    Pause,
    Start,
    Step,
    TakeSnapshot,
    Watch,
)
from goldcage_core.contract.processes import ProcessInfo
from goldcage_core.contract.result import Result
from goldcage_core.contract.session_info import SessionInfo
from goldcage_core.contract.status import Risk
from goldcage_core.ledger.jobs.intake import Receipt
from goldcage_core.ledger.jobs.submissions import Submission
from goldcage_core.ledger.sessions.records import LOOK_AT_STEP, SessionRecord

T = TypeVar("T")

REMEMBERED = 1024
"""Sessions whose fixed options are kept, which saves each step a round trip."""


class Accepted(NamedTuple):
    """A step that the ledger has taken."""

    id: str
    risk: Risk
    receipt: Receipt


class RedisSessions:
    """A `SessionBackend` on the ledger itself.

    A caller who gives `id` can repeat the call, and gets the same session or job.
    """

    def __init__(
        self, backend: RedisBackend, *, operator: bool = False, via: str = "client"
    ) -> None:
        self._backend, self._ledger = backend, backend.ledger
        self._via = via
        """Who opens streams, as the audit log says it."""
        self._sees = None if operator else backend.tenant
        self._known: dict[str, SessionRecord] = {}

    def prompt(self) -> "RedisSessions":
        return self

    def everyones(self) -> "RedisSessions":
        return RedisSessions(self._backend, operator=True, via=self._via)

    def open(self, opening: Open, wait: float | None, inbox: Inbox) -> Call[str]:
        backend, deadline = self._backend, Deadline(wait)
        with self.queued(opening, deadline) as opened:
            check_opened(self, (yield from result_of(backend._await(opened, deadline, inbox))))
            yield opened

    @contextmanager
    def queued(self, opening: Open, deadline: Deadline) -> Iterator[str]:
        with closed_unless_opened(self, session_id := new_id()):
            with self._backend.within(deadline):
                session = self.begin(opening, session_id)
            yield session.id

    def begin(self, opening: Open, id: str) -> SessionInfo:
        """Queues the opening, and gives the session without waiting for a worker."""
        submission = Submission(id=id, tenant=self._backend.tenant, lane="waiting")
        receipt = self._ledger.open_session(opening, self._backend.policy, submission)
        return receipt.session.info() if receipt.session else self.info(receipt.id or id)

    def info(self, session_id: str) -> SessionInfo:
        return self._record(session_id).info()

    def submit(self, session_id: str, action: Step) -> str:
        return self.send(session_id, action, new_id()).id

    def send(self, session_id: str, step: Step, id: str, **details: Any) -> Accepted:
        """Queues a step. `details` are those of its `Submission`."""
        record = self._known.get(session_id) or self._record(session_id)
        if isinstance(step, TakeSnapshot) and step.keep:  # Before any of it is saved.
            self._backend.policy.allowance(record.tenant).check_keep(step.keep)
        submission = Submission(id=id, tenant=record.tenant, lane="steps", **details)
        receipt = self._ledger.submit_step(record, step, self._backend.policy, submission)
        return Accepted(receipt.id or id, record.risk, receipt)

    def run(self, session_id: str, action: Step, wait: float | None, inbox: Inbox) -> Call[Result]:
        backend, deadline, job_id = self._backend, Deadline(wait), new_id()
        # A step that nobody waits for would hold up every later one.
        with (
            backend.cancelled_if_left(job_id, bool(getattr(action, "key", None))),
            backend.listening([job_id], inbox),
        ):
            with backend.within(deadline):
                step = self.send(session_id, action, job_id, channel=backend.listener.channel)
            if step.receipt.created and not getattr(action, "queue_timeout", None):
                # The submit asked for a wake-up, so there is no need to look first.
                yield deadline.sleep(LOOK_AT_STEP)
            yield from backend._await(step.id, deadline, inbox)

    def perform(self, session_id: str, operation: FileOperation[T], inbox: Inbox) -> Call[T]:
        if isinstance(operation, Pause) and self.stays_paused(session_id):
            yield cast(T, None)
            return
        result = yield from result_of(self.run(session_id, operation, None, inbox))
        yield self.answer(session_id, operation, result)

    def stays_paused(self, session_id: str) -> bool:
        """Says whether there is no need of a `Pause`, which would first resume the session."""
        info = self.info(session_id)
        return info.paused and not info.resuming

    def answer(self, session_id: str, operation: FileOperation[T], result: Result) -> T:
        """Reads what an operation that was given to `submit` gave."""
        try:
            return answer_of(self, session_id, operation, result)
        finally:  # One that failed may have left a part of its file.
            if operation.name in FETCHES:
                self._ledger.results.delivered(result.job_id)

    def start(
        self,
        session_id: str,
        step: Start | Watch,
        wait: float | None,
        inbox: Inbox,
        *,
        most_output: bool = False,
    ) -> Call[JobSummary]:
        backend, deadline, job_id = self._backend, Deadline(wait), new_id()
        with backend.cancelled_if_left(job_id, isinstance(step, Start) and bool(step.action.key)):
            with backend.within(deadline):
                sent = self.send_process(session_id, step, job_id, most_output=most_output)
            job = yield from backend.begun(sent.id, deadline, inbox)
        yield check_begun(self, session_id, job)

    def send_process(
        self, session_id: str, step: Start | Watch, id: str, *, most_output: bool = False
    ) -> Accepted:
        """Queues a process; with `most_output`, wishing for all the room that is given freely."""
        room = None
        if most_output and isinstance(step, Start):
            record = self._known.get(session_id) or self._record(session_id)
            terms = {"risk": record.risk, "profile": record.profile}
            room = self._backend.output_room(step.action.model_copy(update=terms))
        return self.send(session_id, step, id, output_room=room)

    def processes(self, session_id: str) -> list[ProcessInfo]:
        return self._ledger.sessions.processes(session_id, self._sees)

    def dial(self, session_id: str, target: Target, wake: bool = True) -> socket.socket:
        return self._ledger.live.dial(self._record(session_id), target, self._via, wake=wake)

    def url(self, session_id: str, port: int, expires: float) -> str:
        return make_url(self._backend, self._record(session_id), port, expires)

    def set_deadline(self, session_id: str, seconds: float) -> None:
        self._ledger.sessions.set_deadline(session_id, seconds, self._sees).info().check()

    def close(self, session_id: str) -> None:
        self._ledger.sessions.close(session_id, self._sees)

    def _record(self, session_id: str) -> SessionRecord:
        record = self._ledger.sessions.get(session_id, self._sees)
        if record.opened and record.live:  # Until it opens, a worker may still raise its risk.
            if len(self._known) >= REMEMBERED:
                self._known.clear()
            self._known[session_id] = record
        return record
