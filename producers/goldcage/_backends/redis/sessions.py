"""Sessions for whoever may reach Redis: a client, or a gateway on a tenant's behalf."""

import builtins
from typing import TYPE_CHECKING, Any

from goldcage._backends.calls import Call, Deadline
from goldcage._backends.sessions import closed_unless_opened
from goldcage_core.contract.action import Action
from goldcage_core.contract.ids import new_id
from goldcage_core.contract.inbox import Inbox
from goldcage_core.contract.result import FileInfo, Result
from goldcage_core.contract.session import SessionOptions, file_action
from goldcage_core.contract.session_files import file_outcome
from goldcage_core.contract.session_info import SessionInfo
from goldcage_core.contract.status import Status
from goldcage_core.errors import InvalidAction
from goldcage_core.ledger.jobs.intake import Receipt
from goldcage_core.ledger.jobs.submissions import Submission
from goldcage_core.ledger.records import FileOp
from goldcage_core.ledger.sessions.records import LOOK_AT_STEP, SessionRecord

if TYPE_CHECKING:
    from goldcage._backends.redis.backend import RedisBackend

REMEMBERED = 1024
"""Sessions whose fixed terms are kept, which saves each step a round trip."""


class RedisSessions:
    """A caller who gives `id` can repeat the call, and gets the same session or job."""

    def __init__(self, backend: "RedisBackend", *, operator: bool = False) -> None:
        self._backend, self._ledger = backend, backend.ledger
        self._sees = None if operator else backend.tenant
        self._known: dict[str, SessionRecord] = {}

    def prompt(self) -> "RedisSessions":
        return self

    def open(self, options: SessionOptions, wait: float | None, inbox: Inbox) -> Call[str]:
        Deadline(wait)
        session_id = new_id()
        with closed_unless_opened(self, session_id):
            yield from self.wait_open(self.begin(options, session_id), wait, inbox)

    def begin(self, options: SessionOptions, id: str | None = None) -> str:
        submission = Submission(id=id or new_id(), tenant=self._backend.tenant, lane="waiting")
        return (
            self._ledger.open_session(options, self._backend.policy, submission).id or submission.id
        )

    def wait_open(self, session_id: str, wait: float | None, inbox: Inbox) -> Call[str]:
        """Past `wait` the session goes on opening."""
        for step in self._backend.result(session_id, wait, inbox):
            if not isinstance(step, Result):
                yield step
            elif step.status == Status.DENIED:
                raise InvalidAction(f"the worker refused the session: {step.error}")
            else:
                self.info(session_id).check()
                yield session_id

    def info(self, session_id: str) -> SessionInfo:
        return self._record(session_id).info()

    def submit(self, session_id: str, action: Action, id: str | None = None) -> str:
        id = id or new_id()
        return self._send(session_id, action, id=id).id or id

    def submit_file(
        self,
        session_id: str,
        op: FileOp,
        path: str,
        content: Any = None,
        limit: int | None = None,
        id: str | None = None,
    ) -> str:
        id = id or new_id()
        return self._send(session_id, file_action(op, path, content, limit), id=id, op=op).id or id

    def run(
        self,
        session_id: str,
        action: Action,
        wait: float | None,
        inbox: Inbox,
        op: str | None = None,
    ) -> Call[Result]:
        backend, deadline, job_id = self._backend, Deadline(wait), new_id()
        patience = min(deadline.left, self._ledger.connection.settings.redis_patience)
        terms = {"id": job_id, "op": op, "channel": backend.listener.channel, "patience": patience}
        # A step that nobody waits for would hold up every later one.
        with (
            backend.cancelled_if_left(job_id, bool(getattr(action, "key", None))),
            backend._listening(job_id, inbox),
        ):
            receipt = self._send(session_id, action, **terms)
            if receipt.created and not action.queue_timeout:
                # The submit asked for a wake-up, so there is no need to look first.
                yield deadline.sleep(LOOK_AT_STEP)
            yield from backend._await(receipt.id or job_id, deadline, inbox)

    def read(self, session_id: str, path: str, limit: int | None, inbox: Inbox) -> Call[bytes]:
        return self._file(session_id, "read", path, inbox, limit=limit)

    def write(self, session_id: str, path: str, content: bytes, inbox: Inbox) -> Call[None]:
        return self._file(session_id, "write", path, inbox, content=content)

    def list(self, session_id: str, path: str, inbox: Inbox) -> Call[builtins.list[FileInfo]]:
        return self._file(session_id, "list", path, inbox)

    def close(self, session_id: str) -> None:
        self._ledger.sessions.close(session_id, self._sees)

    def _file(
        self, session_id: str, op: FileOp, path: str, inbox: Inbox, **terms: Any
    ) -> Call[Any]:
        result = None
        steps = self.run(session_id, file_action(op, path, **terms), None, inbox, op)
        try:
            for step in steps:
                if isinstance(step, Result):
                    result = step
                else:
                    yield step
        finally:
            steps.close()
        assert result
        yield self.outcome(session_id, op, path, result)

    def outcome(self, session_id: str, op: str, path: str, result: Result) -> Any:
        """What a file job's result means. If the session ended under it, that is the error."""
        if result.status not in (Status.SUCCEEDED, Status.FAILED):
            self.info(session_id).check()
        return file_outcome(op, path, result)

    def _record(self, session_id: str) -> SessionRecord:
        record = self._ledger.sessions.get(session_id, self._sees)
        if record.opened and record.live:  # Until then, a worker may still raise its risk.
            if len(self._known) >= REMEMBERED:
                self._known.clear()
            self._known[session_id] = record
        return record

    def _send(self, session_id: str, action: Action, **terms: Any) -> Receipt:
        record = self._known.get(session_id) or self._record(session_id)
        submission = Submission(tenant=record.tenant, lane="steps", **terms)
        return self._ledger.submit_step(record, action, self._backend.policy, submission)
