"""What a session needs of a fleet, whether it reaches its Redis or its gateway."""

import builtins
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Protocol

from goldcage._backends.calls import Call
from goldcage_core.contract.action import Action
from goldcage_core.contract.inbox import Inbox
from goldcage_core.contract.result import FileInfo, Result
from goldcage_core.contract.session import SessionOptions
from goldcage_core.contract.session_info import SessionInfo
from goldcage_core.errors import GoldcageError, WaitTimeout

AnyPath = str | os.PathLike[str]


class SessionBackend(Protocol):
    """Plain methods block briefly. Those that give `Call` leave the waiting to their driver."""

    def prompt(self) -> "SessionBackend":
        """The same, with `Call` that first yield soon after their job is accepted."""

    def open(self, options: SessionOptions, wait: float | None, inbox: Inbox) -> Call[str]:
        """Yields the id once a worker holds the sandbox."""

    def info(self, session_id: str) -> SessionInfo: ...

    def submit(self, session_id: str, action: Action) -> str: ...

    def run(
        self, session_id: str, action: Action, wait: float | None, inbox: Inbox
    ) -> Call[Result]: ...

    def read(self, session_id: str, path: str, limit: int | None, inbox: Inbox) -> Call[bytes]: ...

    def write(self, session_id: str, path: str, content: bytes, inbox: Inbox) -> Call[None]: ...

    def list(self, session_id: str, path: str, inbox: Inbox) -> Call[builtins.list[FileInfo]]: ...

    def close(self, session_id: str) -> None:
        """Safe to repeat."""


@contextmanager
def closed_unless_opened(backend: SessionBackend, session_id: str) -> Iterator[None]:
    """Closes the session if its caller gives up, as then nobody would know its id."""
    try:
        yield
    except BaseException as error:
        with suppress(GoldcageError):
            backend.close(session_id)
        if isinstance(error, WaitTimeout):
            waited, reason = error.waited, error.reason
            message = f"no session was opened after {waited or 0:g} s: {reason}"
            raise WaitTimeout(message, session_id, waited=waited, reason=reason) from None
        raise
