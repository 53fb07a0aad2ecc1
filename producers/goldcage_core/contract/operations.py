"""What a session is asked to do besides running actions: to open, and to work on its files.

Each travels as a job; operation_jobs.py has that form. `of` makes one from a caller's arguments,
and raises `InvalidAction` for any that is wrong.
"""

import os
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar, Generic, Self, TypeVar

from goldcage_core.contract.action import Action
from goldcage_core.contract.content import Streamed, tree, whole_or_streamed
from goldcage_core.contract.images import ImageInfo, image_name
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
    user: str | None = field(default=None, kw_only=True)
    cwd: str | None = field(default=None, kw_only=True)
    """What `path` is relative to. Where either is None, it is the session's."""

    def by(self, user: object, cwd: object) -> Self:
        """Gives the same operation as another user's, or from another folder."""
        if user is None and cwd is None:
            return self
        given = SessionOptions.of(user=user, cwd=cwd).action_options()
        return replace(self, **given)


@dataclass(frozen=True)
class Read(FileOperation[bytes]):
    """Reads a file, unless it has more than `limit` bytes."""

    name = "read"
    limit: int | None = None

    @classmethod
    def of(cls, path: object, limit: object = None) -> Self:
        return cls(checked_path(path), _limit(limit))


@dataclass(frozen=True)
class Write(FileOperation[None]):
    """Writes a file, and makes any missing folders."""

    name = "write"
    content: bytes | Streamed = field(repr=False)

    @classmethod
    def of(cls, path: object, content: object) -> Self:
        return cls(checked_path(path), _content(content))


@dataclass(frozen=True)
class List(FileOperation[list[FileInfo]]):
    """Lists a folder, by name."""

    name = "list"

    @classmethod
    def of(cls, path: object) -> Self:
        return cls(checked_path(path))


@dataclass(frozen=True)
class Upload(FileOperation[None]):
    """Unpacks a tar archive into a folder, which is made if it is missing.

    An archive whose entry `.` is a file becomes that one file instead.
    """

    name = "upload"
    content: bytes | Streamed = field(repr=False)

    @classmethod
    def of(cls, local: object, remote: object) -> Self:
        path, source = checked_path(remote, "remote"), _local(local)
        try:
            return cls(path, tree(str(source)))
        except ValueError as error:
            raise InvalidAction(str(error), field="local") from None


@dataclass(frozen=True)
class Download(FileOperation[dict[str, str]]):
    """Packs a file or a folder as a tar archive, with owners by number and links as they are.

    It gives the paths that were left out, each with the reason.
    """

    name = "download"
    local: Path | None = None
    """Where its caller saves it. The job does not hold this."""
    without: tuple[str, ...] = ()
    """Absolute paths to leave out, besides /proc, /sys and /dev. Such a folder is there, empty.

    Only a worker gives these.
    """

    @classmethod
    def of(cls, remote: object, local: object) -> Self:
        return cls(checked_path(remote, "remote"), _local(local).absolute())


@dataclass(frozen=True)
class SaveImage(FileOperation[ImageInfo]):
    """Makes all of the sandbox's files an image of the tenant's. `path` is the image's name."""

    name = "save"

    @classmethod
    def of(cls, name: str) -> Self:
        return cls(image_name(name))


Step = Action | FileOperation[Any]
"""What takes its turn in an open session."""


def checked_path(path: object, name: str = "path") -> str:
    text = os.fspath(path) if isinstance(path, os.PathLike) else path
    if not isinstance(text, str):
        raise InvalidAction(f"must be text, not {type(path).__name__}", field=name)
    if not text or "\0" in text:
        problem = f"{quote(text)} is not a path; give text, such as 'data/in.csv'"
        raise InvalidAction(problem, field=name)
    try:
        size = len(text.encode())
    except UnicodeEncodeError:
        raise InvalidAction("is not valid UTF-8; only a step can open it", field=name) from None
    if size > MAX_PATH_BYTES:
        raise InvalidAction(f"is too long; the limit is {MAX_PATH_BYTES} bytes", field=name)
    return text


def _local(path: object) -> Path:
    text = os.fspath(path) if isinstance(path, os.PathLike) else path
    if not (isinstance(text, str) and text and "\0" not in text):
        raise InvalidAction("must be the path of a file or a folder on this host", field="local")
    return Path(text)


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
        problem = "is over 64 MiB; send it with `upload` instead"
        raise InvalidAction(problem, field="content")
    return bytes(data)
