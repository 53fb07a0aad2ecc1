"""A session, for ordinary code."""

import builtins
from functools import partial
from typing import Any, Self, TypeVar

from goldcage._backends.base import Backend
from goldcage._backends.leaving import tidy
from goldcage._backends.sessions import AnyPath, SessionBackend
from goldcage._client.driver import one
from goldcage._client.job import Job
from goldcage_core.contract.action import Action
from goldcage_core.contract.operations import FileOperation, List, Read, Write
from goldcage_core.contract.result import FileInfo, Result
from goldcage_core.contract.session_info import SessionState

T = TypeVar("T")


class Session:
    """One sandbox that is kept across actions. Threads may share it.

    Get one from `Client.session` or `Client.attach`.
    """

    def __init__(
        self, jobs: Backend[Any], sessions: SessionBackend, session_id: str, *, owned: bool
    ) -> None:
        self.id = session_id
        self._jobs, self._sessions, self._owned = jobs, sessions, owned

    def __repr__(self) -> str:
        return f"Session({self.id!r})"

    def run(self, action: Action, wait: float | None = None) -> Result:
        """Runs the action after the earlier steps. Raises `SessionEnded` if it is too late."""
        return one(partial(self._sessions.run, self.id, action, wait))

    def submit(self, action: Action) -> Job:
        """Queues the action as the next step."""
        return Job(self._jobs, self._sessions.submit(self.id, action))

    def read(self, path: AnyPath, limit: int | None = None) -> bytes:
        """Reads a file. One of more than `limit` bytes is an error, with errno EFBIG."""
        return self._perform(Read.of(path, limit))

    def write(self, path: AnyPath, content: bytes | AnyPath) -> None:
        """Writes bytes, text or a local `Path`'s content, and makes any missing folders."""
        self._perform(Write.of(path, content))

    def list(self, path: AnyPath = ".") -> builtins.list[FileInfo]:
        """Lists what a folder holds, by name."""
        return self._perform(List.of(path))

    def state(self) -> SessionState:
        """Says `open`, or how it ended: `closed`, `expired` or `lost`."""
        return self._sessions.info(self.id).state

    def close(self) -> None:
        """Has the sandbox destroyed, and cancels unfinished steps. Safe to repeat."""
        self._sessions.close(self.id)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        if self._owned and failure:
            tidy(self.close)
        elif self._owned:
            self.close()

    def _perform(self, operation: FileOperation[T]) -> T:
        return one(partial(self._sessions.perform, self.id, operation))
