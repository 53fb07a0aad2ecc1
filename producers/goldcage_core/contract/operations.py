"""What a session is asked to do besides running actions: open, read, write and list.

Each travels as a job; operation_jobs.py has that form. `of` makes one from a caller's arguments,
and raises `InvalidAction` for any that is wrong.
"""

import os
from dataclasses import dataclass, field
from typing import Any, ClassVar, Generic, Self, TypeVar

from goldcage_core.contract.action import Action
from goldcage_core.contract.content import Streamed, whole_or_streamed
from goldcage_core.contract.options import MAX_FILE_BYTES
from goldcage_core.contract.result import FileInfo
from goldcage_core.contract.session import SessionOptions
from goldcage_core.errors import InvalidAction
from goldcage_core.explain import quote

T = TypeVar("T", covariant=True)

MAX_PATH_BYTES = 4095


@dataclass(frozen=True)
class Open:
    """Starts a session's sandbox."""

    name: ClassVar[str] = "open"
    options: SessionOptions

    @classmethod
    def of(cls, **options: object) -> Self:
        return cls(SessionOptions.of(**options))


@dataclass(frozen=True)
class FileOperation(Generic[T]):
    """An operation on a path in a session's sandbox, which gives its caller a `T`."""

    name: ClassVar[str]
    """The `op` of its job, in listings and in the audit log."""
    path: str


@dataclass(frozen=True)
class Read(FileOperation[bytes]):
    """Reads a file, unless it has more than `limit` bytes."""

    name = "read"
    limit: int | None = None

    @classmethod
    def of(cls, path: object, limit: object = None) -> Self:
        return cls(_path(path), _limit(limit))


@dataclass(frozen=True)
class Write(FileOperation[None]):
    """Writes a file, and makes any missing folders."""

    name = "write"
    content: bytes | Streamed = field(repr=False)

    @classmethod
    def of(cls, path: object, content: object) -> Self:
        return cls(_path(path), _content(content))


@dataclass(frozen=True)
class List(FileOperation[list[FileInfo]]):
    """Lists a folder, by name."""

    name = "list"

    @classmethod
    def of(cls, path: object) -> Self:
        return cls(_path(path))


Step = Action | FileOperation[Any]
"""What takes its turn in an open session."""


def _path(path: object) -> str:
    text = os.fspath(path) if isinstance(path, os.PathLike) else path
    if not isinstance(text, str):
        raise InvalidAction(f"must be text, not {type(path).__name__}", field="path")
    if not text or "\0" in text:
        problem = f"{quote(text)} is not a path; give text, such as 'data/in.csv'"
        raise InvalidAction(problem, field="path")
    try:
        size = len(text.encode())
    except UnicodeEncodeError:
        raise InvalidAction("is not valid UTF-8; only a step can open it", field="path") from None
    if size > MAX_PATH_BYTES:
        raise InvalidAction(f"is too long; the limit is {MAX_PATH_BYTES} bytes", field="path")
    return text


def _limit(limit: object) -> int | None:
    if limit is None or (type(limit) is int and 0 <= limit < 1 << 63):
        return limit
    problem = f"must be a whole number of bytes, 0 or more, or None; not {quote(limit)}"
    raise InvalidAction(problem, field="limit")


def _content(content: object) -> bytes:
    try:
        data = whole_or_streamed(content)
    except ValueError as error:
        raise InvalidAction(str(error), field="content") from None
    if len(data) > MAX_FILE_BYTES:
        problem = "is over 64 MiB; send it as one of a step's `files` instead"
        raise InvalidAction(problem, field="content")
    return bytes(data)
