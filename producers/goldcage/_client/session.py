"""A session, for ordinary code."""

import builtins
from functools import partial
from typing import Any, Self, TypeVar

from goldcage._backends.base import Backend
from goldcage._backends.leaving import tidy
from goldcage._backends.sessions import AnyPath, AnyUser, SessionBackend
from goldcage._client.driver import one
from goldcage._client.job import Job
from goldcage_core.contract.action import Action
from goldcage_core.contract.images import ImageInfo
from goldcage_core.contract.operations import (
    Download,
    FileOperation,
    List,
    Read,
    SaveImage,
    Upload,
    Write,
)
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

    def read(
        self,
        path: AnyPath,
        limit: int | None = None,
        *,
        user: AnyUser = None,
        cwd: AnyPath | None = None,
    ) -> bytes:
        """Reads a file. One of more than `limit` bytes is an error, with errno EFBIG.

        As in every call on files, `user` and `cwd` are the session's unless they are given.
        """
        return self._perform(Read.of(path, limit).by(user, cwd))

    def write(
        self,
        path: AnyPath,
        content: bytes | AnyPath,
        *,
        user: AnyUser = None,
        cwd: AnyPath | None = None,
    ) -> None:
        """Writes bytes, text or a local `Path`'s content, and makes any missing folders."""
        self._perform(Write.of(path, content).by(user, cwd))

    def list(
        self, path: AnyPath = ".", *, user: AnyUser = None, cwd: AnyPath | None = None
    ) -> builtins.list[FileInfo]:
        """Lists what a folder holds, by name."""
        return self._perform(List.of(path).by(user, cwd))

    def upload(
        self, local: AnyPath, remote: AnyPath, *, user: AnyUser = None, cwd: AnyPath | None = None
    ) -> None:
        """Copies a local file or folder to `remote`, whole. A folder merges into one there."""
        self._perform(Upload.of(local, remote).by(user, cwd))

    def download(
        self, remote: AnyPath, local: AnyPath, *, user: AnyUser = None, cwd: AnyPath | None = None
    ) -> dict[str, str]:
        """Copies a file or a folder to `local`, whole. A folder merges into one there.

        Gives the paths that were left out, such as links that lead outside, each with the reason.
        """
        return self._perform(Download.of(remote, local).by(user, cwd))

    def save_image(self, name: str) -> ImageInfo:
        """Keeps the session's files, with their owners and modes, as an image of the tenant's."""
        return self._perform(SaveImage.of(name))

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
