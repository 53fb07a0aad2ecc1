"""Sessions for whoever may reach Redis: a client, or a gateway on a tenant's behalf."""

import builtins
from typing import TYPE_CHECKING, Any

from goldcage._action import Action
from goldcage._client.session_calls import closed_unless_opened
from goldcage._client.session_files import file_outcome
from goldcage._client.session_info import SessionInfo
from goldcage._client.steps import Deadline, Steps
from goldcage._errors import InvalidAction
from goldcage._ledger.intake import Order, Receipt, new_id
from goldcage._ledger.listener import Inbox
from goldcage._ledger.records import FileOp
from goldcage._ledger.sessions import LOOK_AT_STEP, SessionOptions, SessionRecord, file_action
from goldcage._result import FileInfo, Result
from goldcage._terms import Status

if TYPE_CHECKING:
    from goldcage._client.redis_core import RedisCore

REMEMBERED = 1024
"""Sessions whose fixed terms are kept, which saves each step a round trip."""


class RedisSessions:
    """A caller who gives `id` can repeat the call, and gets the same session or job."""

    def __init__(self, core: "RedisCore", *, operator: bool = False) -> None:
        self._core, self._ledger = core, core.ledger
        self._sees = None if operator else core.tenant
        self._known: dict[str, SessionRecord] = {}

    def prompt(self) -> "RedisSessions":
        return self

    def open(self, options: SessionOptions, wait: float | None, inbox: Inbox) -> Steps[str]:
        Deadline(wait)
        session_id = new_id()
        with closed_unless_opened(self, session_id):
            yield from self.wait_open(self.begin(options, session_id), wait, inbox)

    def begin(self, options: SessionOptions, id: str | None = None) -> str:
        order = Order(id=id or new_id(), tenant=self._core.tenant, lane="waiting")
        return self._ledger.open_session(options, self._core.policy, order).id or order.id

    def wait_open(self, session_id: str, wait: float | None, inbox: Inbox) -> Steps[str]:
        """Past `wait` the session goes on opening."""
        for step in self._core.result(session_id, wait, inbox):
            if not isinstance(step, Result):
                yield step
            elif step.status == Status.DENIED:
                raise InvalidAction(f"the worker refused the session: {step.error}")
            else:
                self._record(session_id).check()
                yield session_id

    def info(self, session_id: str) -> SessionInfo:
        return SessionInfo.of(self._record(session_id))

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
    ) -> Steps[Result]:
        core, deadline, job_id = self._core, Deadline(wait), new_id()
        patience = min(deadline.left, self._ledger.store.settings.redis_patience)
        terms = {"id": job_id, "op": op, "channel": core.listener.channel, "patience": patience}
        # A step that nobody waits for would hold up every later one.
        with (
            core.cancelled_if_left(job_id, bool(getattr(action, "key", None))),
            core._listening(job_id, inbox),
        ):
            receipt = self._send(session_id, action, **terms)
            if receipt.created and not action.queue_timeout:
                # The submit asked for a wake-up, so there is no need to look first.
                yield deadline.sleep(LOOK_AT_STEP)
            yield from core._await(receipt.id or job_id, deadline, inbox)

    def read(self, session_id: str, path: str, limit: int | None, inbox: Inbox) -> Steps[bytes]:
        return self._file(session_id, "read", path, inbox, limit=limit)

    def write(self, session_id: str, path: str, content: bytes, inbox: Inbox) -> Steps[None]:
        return self._file(session_id, "write", path, inbox, content=content)

    def list(self, session_id: str, path: str, inbox: Inbox) -> Steps[builtins.list[FileInfo]]:
        return self._file(session_id, "list", path, inbox)

    def close(self, session_id: str) -> None:
        self._ledger.sessions.close(session_id, self._sees)

    def _file(
        self, session_id: str, op: FileOp, path: str, inbox: Inbox, **terms: Any
    ) -> Steps[Any]:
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
            self._record(session_id).check()
        return file_outcome(op, path, result)

    def _record(self, session_id: str) -> SessionRecord:
        record = self._ledger.sessions.get(session_id, self._sees)
        if record.state == "open":  # Until then, a worker may still raise its risk.
            if len(self._known) >= REMEMBERED:
                self._known.clear()
            self._known[session_id] = record
        return record

    def _send(self, session_id: str, action: Action, **terms: Any) -> Receipt:
        record = self._known.get(session_id) or self._record(session_id)
        order = Order(tenant=record.tenant, lane="steps", **terms)
        return self._ledger.submit_step(record, action, self._core.policy, order)
