"""What a session needs of a fleet, whether it reaches its Redis or its gateway."""

import os
import socket
from collections.abc import Generator, Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from functools import partial
from typing import Any, Protocol, TypeVar

from goldcage._backends.calls import Call, Deadline, Pull, Sleep
from goldcage._backends.leaving import tidy
from goldcage_core.contract import operation_jobs
from goldcage_core.contract.action import Action
from goldcage_core.contract.inbox import Inbox
from goldcage_core.contract.job_summary import JobSummary
from goldcage_core.contract.live import Target
from goldcage_core.contract.operations import FileOperation, Open, Start, Watch
from goldcage_core.contract.processes import ProcessInfo
from goldcage_core.contract.result import Result
from goldcage_core.contract.session_info import SessionInfo
from goldcage_core.contract.status import Status
from goldcage_core.errors import InvalidAction, WaitTimeout

AnyPath = str | os.PathLike[str]
AnyUser = str | int | None
T = TypeVar("T")


class SessionBackend(Protocol):
    """A way to reach sessions.

    Plain methods block briefly. Those that give a `Call` leave the waiting to their driver.
    """

    def prompt(self) -> "SessionBackend":
        """Gives a backend whose calls first yield soon after their job is accepted."""

    def everyones(self) -> "SessionBackend":
        """Gives a backend that reaches every session that the caller may, of whichever tenant."""

    def open(self, opening: Open, wait: float | None, inbox: Inbox) -> Call[str]:
        """Opens a session, and yields its id once a worker holds the sandbox."""

    def queued(self, opening: Open, deadline: Deadline) -> AbstractContextManager[str]:
        """Queues an opening, and gives its id at once. It is closed if the block fails."""

    def info(self, session_id: str) -> SessionInfo: ...

    def submit(self, session_id: str, action: Action) -> str: ...

    def run(
        self, session_id: str, action: Action, wait: float | None, inbox: Inbox
    ) -> Call[Result]: ...

    def perform(self, session_id: str, operation: FileOperation[T], inbox: Inbox) -> Call[T]:
        """Performs the operation after the earlier steps, and yields what it gives."""

    def start(
        self,
        session_id: str,
        step: Start | Watch,
        wait: float | None,
        inbox: Inbox,
        *,
        most_output: bool = False,
    ) -> Call[JobSummary]:
        """Starts a job beside the steps, and yields it once it has begun or ended."""

    def processes(self, session_id: str) -> list[ProcessInfo]: ...

    def dial(self, session_id: str, target: Target, wake: bool = True) -> socket.socket:
        """Opens a live stream. It blocks until the session's worker answers.

        It resumes a paused session. Without `wake`, it raises `SessionPaused` instead.
        """

    def url(self, session_id: str, port: int, expires: float) -> str:
        """Makes an address at which gateways serve the port, for `expires` seconds."""

    def set_deadline(self, session_id: str, seconds: float) -> None:
        """Moves the deadline. Raises `SessionEnded` if it is too late."""

    def close(self, session_id: str) -> None:
        """Ends the session. It is safe to repeat."""


def result_of(call: Call[Result]) -> Generator[Sleep | Pull, Any, Result]:
    """Runs a call inside another, and returns its result instead of yielding it."""
    with closing(call):
        results = []
        for step in call:
            if isinstance(step, Result):
                results.append(step)
            else:
                yield step
    return results[0]


def check_opened(backend: SessionBackend, result: Result) -> None:
    """Raises unless the job that opens a session, which has this result, left it open."""
    if result.status == Status.DENIED:
        raise InvalidAction(f"the worker refused the session: {result.error}")
    if cause := operation_jobs.cause(result):
        raise cause(f"cannot open the session: {result.error}")
    backend.info(result.job_id).check()


def check_begun(backend: SessionBackend, session_id: str, job: JobSummary) -> JobSummary:
    """Gives a process's job back, unless it was refused or its session ended before it began."""
    if job.pid is None and job.status == Status.DENIED:
        refusal = InvalidAction(f"the worker refused the process: {job.error}")
        refusal.job_id = job.id
        raise refusal
    if job.pid is None and job.exit_code is None:
        backend.info(session_id).check()
    return job


def answer_of(
    backend: SessionBackend, session_id: str, operation: FileOperation[T], result: Result
) -> T:
    """Reads what a file operation gave. If its session ended under it, that is the error."""
    if result.status not in (Status.SUCCEEDED, Status.FAILED):
        backend.info(session_id).check()
    return operation_jobs.answer(operation, result)


@contextmanager
def closed_unless_opened(backend: SessionBackend, session_id: str) -> Iterator[None]:
    """Closes the session if its caller gives up, as then nobody would know its id."""
    try:
        yield
    except BaseException as error:
        tidy(partial(backend.close, session_id))
        if isinstance(error, WaitTimeout):
            waited, reason = error.waited, error.reason
            message = f"no session was opened after {waited or 0:g} s: {reason}"
            unopened = WaitTimeout(message, session_id, waited=waited, reason=reason)
            unopened.public_message = error.public_message
            raise unopened from None
        raise
