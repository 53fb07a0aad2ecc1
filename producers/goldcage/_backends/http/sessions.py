"""Sessions through a gateway."""

import builtins
import json
import math
from collections.abc import Generator
from contextlib import closing
from typing import Any, Literal

from goldcage._backends.calls import Call, Deadline
from goldcage._backends.http.backend import HttpBackend
from goldcage._backends.sessions import closed_unless_opened
from goldcage_core.contract.action import Action
from goldcage_core.contract.content import pieces
from goldcage_core.contract.ids import is_id, no_session
from goldcage_core.contract.inbox import Inbox
from goldcage_core.contract.result import FileInfo, Result
from goldcage_core.contract.session import SessionOptions, file_action
from goldcage_core.contract.session_files import file_outcome
from goldcage_core.contract.session_info import SessionInfo
from goldcage_core.contract.status import Status
from goldcage_core.errors import InvalidAction

BRIEF_HOLD = 0.1
"""Seconds in which most steps end, and so need only one request."""


class HttpSessions:
    def __init__(self, backend: HttpBackend, hold: float = math.inf) -> None:
        self._backend, self._link, self._hold = backend, backend.link, hold

    def prompt(self) -> "HttpSessions":
        return HttpSessions(self._backend, BRIEF_HOLD)

    def open(self, options: SessionOptions, wait: float | None, inbox: Inbox) -> Call[str]:
        deadline = Deadline(wait)
        session_id, headers = self._backend.mint()
        body = options.model_dump(mode="json", exclude_defaults=True)
        with closed_unless_opened(self, session_id):
            with self._backend.holding(deadline) as hold:
                view = self._link.call("POST", f"/v1/sessions?wait={hold}", body, headers=headers)
            if view["state"] != "open":
                result = yield from self._result(view["id"], deadline, inbox)
                if result.status == Status.DENIED:
                    raise InvalidAction(f"the worker refused the session: {result.error}")
                self.info(view["id"]).check()
            yield view["id"]

    def info(self, session_id: str) -> SessionInfo:
        return SessionInfo.model_validate(self._link.call("GET", _path(session_id)))

    def submit(self, session_id: str, action: Action) -> str:
        return self._backend.submit(action, f"{_path(session_id)}/steps")

    def run(
        self, session_id: str, action: Action, wait: float | None, inbox: Inbox
    ) -> Call[Result]:
        return self._backend.run(action, wait, inbox, f"{_path(session_id)}/steps", self._hold)

    def read(self, session_id: str, path: str, limit: int | None, inbox: Inbox) -> Call[bytes]:
        return self._file(session_id, "read", path, inbox, limit=limit)

    def write(self, session_id: str, path: str, content: bytes, inbox: Inbox) -> Call[None]:
        return self._file(session_id, "write", path, inbox, content=content)

    def list(self, session_id: str, path: str, inbox: Inbox) -> Call[builtins.list[FileInfo]]:
        return self._file(session_id, "list", path, inbox)

    def close(self, session_id: str) -> None:
        self._link.call("DELETE", _path(session_id))

    def _file(
        self,
        session_id: str,
        op: Literal["read", "write", "list"],
        path: str,
        inbox: Inbox,
        content: bytes | None = None,
        limit: int | None = None,
    ) -> Call[Any]:
        file_action(op, path, limit=limit)  # Refuses what could not be put in a URL.
        forever = Deadline(None)
        job_id, headers = self._backend.mint()
        route = f"{_path(session_id)}/{'entries' if op == 'list' else 'file'}"
        query = {"path": path} | ({} if limit is None else {"limit": str(limit)})
        if content is not None:
            headers |= {
                "Content-Type": "application/octet-stream",
                "Content-Length": str(len(content)),
            }

        def send() -> bytes | None:
            """None if the job is still under way."""
            with (
                self._backend.holding(forever, self._hold) as hold,
                self._link.stream(
                    "GET" if content is None else "PUT",
                    route,
                    params=query | {"wait": hold},
                    headers=headers,
                    content=None if content is None else pieces(content),
                ) as response,
            ):
                answer = response.read()
                return None if response.status_code == 202 else answer

        with self._backend.cancelled_if_left(job_id):
            answer = self._link.patiently(send)
            result = (
                None if answer is not None else (yield from self._result(job_id, forever, inbox))
            )
        if result:
            if result.status not in (Status.SUCCEEDED, Status.FAILED):
                self.info(session_id).check()
            yield file_outcome(op, path, result)
        elif answer and op == "list":
            entries = json.loads(answer)["entries"]
            yield [FileInfo(each["name"], each["kind"], each["size"]) for each in entries]
        else:
            yield answer if op == "read" else None

    def _result(self, job_id: str, deadline: Deadline, inbox: Inbox) -> Generator[Any, Any, Result]:
        with closing(self._backend._await(job_id, deadline, inbox)) as steps:
            while not isinstance(step := next(steps), Result):
                yield step
        return step


def _path(session_id: str) -> str:
    if not is_id(session_id):
        raise no_session(session_id)
    return f"/v1/sessions/{session_id}"
