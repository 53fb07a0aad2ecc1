"""What a session needs of a fleet, whether it reaches its Redis or its gateway."""

import builtins
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Protocol

from goldcage._action import Action
from goldcage._client.session_info import SessionInfo
from goldcage._client.steps import Steps
from goldcage._errors import GoldcageError, WaitTimeout
from goldcage._ledger.listener import Inbox
from goldcage._ledger.sessions import SessionOptions
from goldcage._result import FileInfo, Result

AnyPath = str | os.PathLike[str]


class SessionBackend(Protocol):
    """Plain methods block briefly. Those that give `Steps` leave the waiting to their driver."""

    def prompt(self) -> "SessionBackend":
        """The same, with `Steps` that first yield soon after their job is accepted."""

    def open(self, options: SessionOptions, wait: float | None, inbox: Inbox) -> Steps[str]:
        """Yields the id once a worker holds the sandbox."""

    def info(self, session_id: str) -> SessionInfo: ...

    def submit(self, session_id: str, action: Action) -> str: ...

    def run(
        self, session_id: str, action: Action, wait: float | None, inbox: Inbox
    ) -> Steps[Result]: ...

    def read(self, session_id: str, path: str, limit: int | None, inbox: Inbox) -> Steps[bytes]: ...

    def write(self, session_id: str, path: str, content: bytes, inbox: Inbox) -> Steps[None]: ...

    def list(self, session_id: str, path: str, inbox: Inbox) -> Steps[builtins.list[FileInfo]]: ...

    def close(self, session_id: str) -> None:
        """Safe to repeat."""


@contextmanager
def closed_unless_opened(backend: SessionBackend, session_id: str) -> Iterator[None]:
    """A caller who gives up never learns the id, so nobody else could close the session."""
    try:
        yield
    except BaseException as error:
        with suppress(GoldcageError):
            backend.close(session_id)
        if isinstance(error, WaitTimeout):
            why = str(error).partition(" has no result ")[2]
            raise WaitTimeout(f"no session was opened {why}", session_id) from None
        raise
