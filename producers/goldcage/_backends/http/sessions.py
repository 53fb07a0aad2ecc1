"""Sessions through a gateway."""

import json
import math
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, TypeVar

from goldcage._backends.calls import Call, Deadline
from goldcage._backends.http import processes, streams
from goldcage._backends.http.backend import HttpBackend
from goldcage._backends.http.link import SILENCE
from goldcage._backends.http.request_body import SLOWEST
from goldcage._backends.sessions import (
    answer_of,
    check_begun,
    check_opened,
    closed_unless_opened,
    result_of,
)
from goldcage_core.contract import attributes
from goldcage_core.contract.action import Action
from goldcage_core.contract.addresses import check_address
from goldcage_core.contract.content import Streamed, pieces
from goldcage_core.contract.file_stat import FileStat
from goldcage_core.contract.ids import is_id, no_session
from goldcage_core.contract.inbox import Inbox
from goldcage_core.contract.job_summary import JobSummary
from goldcage_core.contract.live import Target
from goldcage_core.contract.missing_files import MissingFile
from goldcage_core.contract.operation_jobs import FETCHES
from goldcage_core.contract.operations import (
    Download,
    FileOperation,
    List,
    MakeFolder,
    Move,
    Open,
    Pause,
    Read,
    Remove,
    SaveImage,
    Start,
    Stat,
    StopInterpreter,
    TakeSnapshot,
    Upload,
    Walk,
    Watch,
    Write,
)
from goldcage_core.contract.processes import ProcessInfo
from goldcage_core.contract.result import FileInfo, Result
from goldcage_core.contract.session import checked_deadline
from goldcage_core.contract.session_info import SessionInfo
from goldcage_core.contract.snapshots import Snapshot
from goldcage_core.contract.tolerance import known_fields
from goldcage_core.errors import JobNotFound

T = TypeVar("T")

BRIEF_HOLD = 0.1
"""Seconds in which most steps end, and so need only one request."""


class HttpSessions:
    """A `SessionBackend` on a gateway. A request waits up to `hold` seconds for its own job."""

    def __init__(self, backend: HttpBackend, hold: float = math.inf) -> None:
        self._backend, self._link, self._hold = backend, backend.link, hold

    def prompt(self) -> "HttpSessions":
        return HttpSessions(self._backend, BRIEF_HOLD)

    def everyones(self) -> "HttpSessions":
        """Gives itself, as the key decides what is reached."""
        return self

    def open(self, opening: Open, wait: float | None, inbox: Inbox) -> Call[str]:
        deadline = Deadline(wait)
        with self._asked_for(opening, deadline, math.inf) as view:
            if view["state"] != "open":
                waiting = self._backend._await(view["id"], deadline, inbox)
                check_opened(self, (yield from result_of(waiting)))
            yield view["id"]

    @contextmanager
    def queued(self, opening: Open, deadline: Deadline) -> Iterator[str]:
        with self._asked_for(opening, deadline, 0) as view:
            yield view["id"]

    @contextmanager
    def _asked_for(self, opening: Open, deadline: Deadline, most: float) -> Iterator[Any]:
        with self._backend.within(deadline):
            session_id, headers = self._backend.mint()
        body = opening.options.model_dump(mode="json", exclude_unset=True)
        with closed_unless_opened(self, session_id):
            with self._backend.within(deadline), self._backend.holding(deadline, most) as hold:
                view = self._link.call("POST", f"/v1/sessions?wait={hold}", body, headers=headers)
            yield view

    def info(self, session_id: str) -> SessionInfo:
        return SessionInfo.model_validate(self._link.call("GET", _path(session_id)))

    def submit(self, session_id: str, action: Action) -> str:
        return self._backend.submit(action, f"{_path(session_id)}/steps")

    def run(
        self, session_id: str, action: Action, wait: float | None, inbox: Inbox
    ) -> Call[Result]:
        return self._backend.run(action, wait, inbox, f"{_path(session_id)}/steps", self._hold)

    def perform(self, session_id: str, operation: FileOperation[T], inbox: Inbox) -> Call[T]:
        try:
            yield from self._perform(session_id, operation, inbox)
        except (JobNotFound, MissingFile):
            if operation.name not in FETCHES:
                raise
            # The gateway drops a file once it is sent, and that answer never arrived.
            yield from self._perform(session_id, operation, inbox)

    def _perform(self, session_id: str, operation: FileOperation[T], inbox: Inbox) -> Call[T]:
        request, forever = _request(operation), Deadline(None)
        job_id, headers = self._backend.mint()
        headers |= {"Prefer": "respond-async", **request.headers}
        if (body := request.body) is not None:
            headers |= {
                "Content-Type": "application/octet-stream",
                "Content-Length": str(len(body)),
            }

        given = {request.subject: operation.path, "user": operation.user, "cwd": operation.cwd}
        query = {name: value for name, value in given.items() if name and value} | request.query

        def send() -> bytes | None:
            """Gives the answer's body, or None if its job's result is the answer."""
            with (
                self._backend.holding(forever, self._hold) as hold,
                self._link.stream(
                    request.method,
                    f"{_path(session_id)}/{request.route}",
                    params=query | {"wait": hold},
                    headers=headers,
                    content=None if body is None else pieces(body),
                    silence=SILENCE + len(body or b"") / SLOWEST,
                ) as response,
            ):
                answer = response.read()
                return None if response.status_code in (201, 202) else answer

        with self._backend.cancelled_if_left(job_id):
            if (answer := self._link.patiently(send)) is None:
                result = yield from result_of(self._backend._await(job_id, forever, inbox))
        if answer is None:
            yield answer_of(self, session_id, operation, result)
        else:
            yield request.decode(answer)

    def start(
        self,
        session_id: str,
        step: Start | Watch,
        wait: float | None,
        inbox: Inbox,
        *,
        most_output: bool = False,
    ) -> Call[JobSummary]:
        path, deadline = _path(session_id), Deadline(wait)
        job = yield from processes.start(self._backend, path, step, deadline, inbox, most_output)
        yield check_begun(self, session_id, job)

    def processes(self, session_id: str) -> list[ProcessInfo]:
        listed = self._link.call("GET", f"{_path(session_id)}/processes")
        return [ProcessInfo.model_validate(each) for each in listed["processes"]]

    def dial(self, session_id: str, target: Target, wake: bool = True) -> socket.socket:
        return streams.dial(self._link, session_id, target, wake)

    def url(self, session_id: str, port: int, expires: float) -> str:
        check_address(port, expires)
        asked = {"port": port, "expires": expires}
        return str(self._link.call("POST", f"{_path(session_id)}/urls", asked)["url"])

    def set_deadline(self, session_id: str, seconds: float) -> None:
        self._link.call(
            "PUT", f"{_path(session_id)}/deadline?seconds={checked_deadline(seconds):f}"
        )

    def close(self, session_id: str) -> None:
        self._link.call("DELETE", _path(session_id))


@dataclass(frozen=True)
class _Request:
    """How a file operation is asked of a gateway, and how its answer is read."""

    method: str
    route: str
    decode: Callable[[bytes], Any]
    query: dict[str, Any] = field(default_factory=dict)
    body: bytes | Streamed | None = None
    headers: dict[str, str] = field(default_factory=dict)
    subject: str = "path"
    """What the route calls the operation's `path`, if it takes that."""


def _request(operation: FileOperation[Any]) -> _Request:
    match operation:
        case Read(limit=limit):
            return _Request("GET", "file", bytes, {} if limit is None else {"limit": limit})
        case Write(content=content, attributes=pairs):
            headers = {} if pairs is None else {attributes.HEADER: attributes.to_json(pairs)}
            return _Request("PUT", "file", lambda _: None, body=content, headers=headers)
        case Walk(depth=depth):
            return _Request("GET", "tree", _descriptions, {"depth": depth})
        case List():
            return _Request("GET", "entries", _entries)
        case Stat(follow=follow):
            return _Request("GET", "stat", FileStat.model_validate_json, {"follow": follow})
        case Remove(recursive=recursive):
            return _Request("DELETE", "file", lambda _: None, {"recursive": recursive})
        case Move(destination=destination):
            return _Request("POST", "move", lambda _: None, {"destination": destination})
        case MakeFolder():
            return _Request("PUT", "folder", lambda answer: json.loads(answer)["made"])
        case Upload(content=content):
            return _Request("PUT", "archive", lambda _: None, body=content)
        case Download():  # As a job, whose file is checked and whose result says what is left out.
            return _Request("POST", "archive", lambda _: None)
        case SaveImage():
            return _Request("POST", "image", lambda _: None, subject="name")
        case TakeSnapshot(called=name, keep=keep):
            query = {key: value for key, value in (("name", name), ("keep", keep)) if value}
            return _Request("POST", "snapshot", Snapshot.model_validate_json, query, subject="")
        case StopInterpreter(called=name):
            query = {"name": name} if name else {}
            return _Request("DELETE", "interpreter", lambda _: None, query, subject="")
        case Pause():
            return _Request("POST", "pause", lambda _: None, subject="")
    raise TypeError(f"no route performs {operation.name}")


def _entries(answer: bytes) -> list[FileInfo]:
    return [FileInfo(**known_fields(FileInfo, each)) for each in json.loads(answer)["entries"]]


def _descriptions(answer: bytes) -> list[FileStat]:
    return [FileStat.model_validate(each) for each in json.loads(answer)["entries"]]


def _path(session_id: str) -> str:
    if not is_id(session_id):
        raise no_session(session_id)
    return f"/v1/sessions/{session_id}"
