"""One sandbox, held across actions."""

import builtins
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Protocol, Self, TypeVar

from goldcage._backends.calls import Call
from goldcage._backends.sessions import AnyPath, SessionBackend
from goldcage_core.contract.action import Action
from goldcage_core.contract.inbox import Inbox
from goldcage_core.contract.result import FileInfo, Result
from goldcage_core.contract.session import SessionOptions
from goldcage_core.contract.session_files import a_limit, a_path, as_bytes
from goldcage_core.contract.session_info import SessionState

if TYPE_CHECKING:
    from goldcage._client.sync import Job

T = TypeVar("T")


class _One(Protocol):
    def __call__(self, call: Callable[[Inbox], Call[T]], /) -> T: ...


class Session:
    """Get one from `Client.session` or `Client.attach`. Threads may share it."""

    def __init__(
        self,
        backend: SessionBackend,
        one: _One,
        job: Callable[[str], "Job"],
        session_id: str,
        *,
        owned: bool,
    ) -> None:
        self.id = session_id
        self._backend, self._one, self._job, self._owned = backend, one, job, owned

    @classmethod
    def _open(
        cls,
        backend: SessionBackend,
        one: _One,
        job: Callable[[str], "Job"],
        options: SessionOptions,
        wait: float | None,
    ) -> Self:
        return cls(backend, one, job, one(partial(backend.open, options, wait)), owned=True)

    @classmethod
    def _attach(
        cls, backend: SessionBackend, one: _One, job: Callable[[str], "Job"], session_id: str
    ) -> Self:
        return cls(backend, one, job, backend.info(session_id).id, owned=False)

    def __repr__(self) -> str:
        return f"Session({self.id!r})"

    def run(self, action: Action, wait: float | None = None) -> Result:
        """Runs the action after the earlier steps. Raises `SessionEnded` if it is too late."""
        return self._one(partial(self._backend.run, self.id, action, wait))

    def submit(self, action: Action) -> "Job":
        """Queues the action as the next step."""
        return self._job(self._backend.submit(self.id, action))

    def read(self, path: AnyPath, limit: int | None = None) -> bytes:
        """A file's content. One of more than `limit` bytes is an error, with errno EFBIG."""
        return self._one(partial(self._backend.read, self.id, a_path(path), a_limit(limit)))

    def write(self, path: AnyPath, content: bytes | AnyPath) -> None:
        """Writes bytes, text or a local `Path`'s content, and makes any missing folders."""
        self._one(partial(self._backend.write, self.id, a_path(path), as_bytes(content)))

    def list(self, path: AnyPath = ".") -> builtins.list[FileInfo]:
        """What a folder holds, by name."""
        return self._one(partial(self._backend.list, self.id, a_path(path)))

    def state(self) -> SessionState:
        """`open`, or how it ended: `closed`, `expired` or `lost`."""
        return self._backend.info(self.id).state

    def close(self) -> None:
        """Has the sandbox destroyed, and cancels unfinished steps. Safe to repeat."""
        self._backend.close(self.id)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._owned:
            self.close()
