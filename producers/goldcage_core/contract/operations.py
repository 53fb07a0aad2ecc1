"""What a session does besides its actions: open, work on its files, be saved, start processes.

Each travels as a job; operation_jobs.py has that form. `of` makes one from a caller's arguments,
and raises `InvalidAction` for any that is wrong.
"""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar, Generic, Self, TypeVar

from goldcage_core.contract.action import Action, an_action
from goldcage_core.contract.attributes import checked_attributes
from goldcage_core.contract.content import Streamed, tree, whole_or_streamed
from goldcage_core.contract.file_stat import FileStat
from goldcage_core.contract.ids import is_id
from goldcage_core.contract.images import ImageInfo, image_name
from goldcage_core.contract.options import DAY, MAX_FILE_BYTES, MIB, check_name
from goldcage_core.contract.result import FileInfo
from goldcage_core.contract.session import SessionOptions
from goldcage_core.contract.snapshots import Snapshot
from goldcage_core.errors import InvalidAction
from goldcage_core.explain import quote

T = TypeVar("T", covariant=True)

MAX_PATH_BYTES = 4095
MAX_WALK_BYTES = 16 * MIB
"""For all of a walk's entries, as JSON."""
MAX_KEEP = 365 * DAY
USUAL_TERMINAL = (80, 24)
MAX_TERMINAL = 65_535
"""The most columns, or rows, that Linux can tell a program of."""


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

    @property
    def subject(self) -> str:
        """What it works on, as its errors say it."""
        return quote(self.path)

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
    attributes: Mapping[str, str] | None = field(default=None, kw_only=True, repr=False)
    """They replace the file's extended attributes in `user.`. None leaves those as they are."""

    @classmethod
    def of(cls, path: object, content: object, attributes: object = None) -> Self:
        checked = None if attributes is None else checked_attributes(attributes)
        return cls(checked_path(path), _content(content), attributes=checked)


@dataclass(frozen=True)
class List(FileOperation[list[FileInfo]]):
    """Lists a folder, by name."""

    name = "list"

    @classmethod
    def of(cls, path: object) -> Self:
        return cls(checked_path(path))


@dataclass(frozen=True)
class Walk(FileOperation[list[FileStat]]):
    """Describes all that is under a folder, to `depth` levels. It follows no link in there."""

    name = "walk"
    depth: int = 1

    @classmethod
    def of(cls, path: object, depth: object = 1) -> Self:
        return cls(checked_path(path), _depth(depth))


@dataclass(frozen=True)
class Stat(FileOperation[FileStat]):
    """Describes a path. With `follow`, a link stands for what it leads to."""

    name = "stat"
    follow: bool = False

    @classmethod
    def of(cls, path: object, follow: object = False) -> Self:
        return cls(checked_path(path), _flag(follow, "follow"))


@dataclass(frozen=True)
class Remove(FileOperation[None]):
    """Removes a file, a link or an empty folder; with `recursive`, any folder."""

    name = "remove"
    recursive: bool = False

    @classmethod
    def of(cls, path: object, recursive: object = False) -> Self:
        return cls(checked_path(path), _flag(recursive, "recursive"))


@dataclass(frozen=True)
class Move(FileOperation[None]):
    """Gives a file, a link or a folder another path, and makes any missing folders above that."""

    name = "move"
    destination: str

    @classmethod
    def of(cls, source: object, destination: object) -> Self:
        return cls(checked_path(source, "source"), checked_path(destination, "destination"))


@dataclass(frozen=True)
class MakeFolder(FileOperation[bool]):
    """Makes a folder and those above it. It gives False if the folder was there already."""

    name = "mkdir"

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


@dataclass(frozen=True)
class StopInterpreter(FileOperation[None]):
    """Ends one of the session's interpreters, if it is there. `path` is its name."""

    name = "stop_interpreter"
    DEFAULT: ClassVar[str] = "-"
    """The `path` of the default one. No name is spelled so."""

    @property
    def called(self) -> str | None:
        return None if self.path == self.DEFAULT else self.path

    @classmethod
    def of(cls, name: object = None) -> Self:
        return cls(_name(name) or cls.DEFAULT)


@dataclass(frozen=True)
class OnWhole(FileOperation[T]):
    """An operation on the whole sandbox, with its memory."""

    path: str = field(default="/", init=False)

    @property
    def subject(self) -> str:
        return "the session"


@dataclass(frozen=True)
class TakeSnapshot(OnWhole[Snapshot]):
    """Saves the session as a snapshot of the tenant's. The session runs on."""

    name = "snapshot"
    called: str | None = None
    """The snapshot's name."""
    keep: float | None = None
    """Seconds for which the snapshot is kept, if not the usual."""

    @classmethod
    def of(cls, name: object = None, keep: object = None) -> Self:
        return cls(_snapshot_name(name), _keep(keep))


@dataclass(frozen=True)
class Pause(OnWhole[None]):
    """Saves the session, and has its worker let go of it until a call resumes it."""

    name = "pause"


@dataclass(frozen=True)
class Watch(FileOperation[None]):
    """Reports changes under a path until it is cancelled. It runs as a process does.

    Its job's standard output holds the events, in the form that file_events.py reads.
    """

    name = "watch"
    recursive: bool = False

    @classmethod
    def of(cls, path: object, recursive: object = False) -> Self:
        return cls(checked_path(path), _flag(recursive, "recursive"))


@dataclass(frozen=True)
class Start:
    """Runs an action as a process: beside the session's steps, and not in their order."""

    name: ClassVar[str] = "start"
    action: Action
    terminal: tuple[int, int] | None = None
    """Its terminal's columns and rows, if it has one."""

    @classmethod
    def of(cls, action: Action, tty: object = False) -> Self:
        if tty is None or isinstance(tty, bool):
            return cls(an_action(action), USUAL_TERMINAL if tty else None)
        return cls(an_action(action), terminal_size(tty))


Step = Action | FileOperation[Any] | Start
"""What an open session is sent. All but a `Start` and a `Watch` take their turns."""


def terminal_size(size: object, name: str = "tty") -> tuple[int, int]:
    match size:
        case [int(cols), int(rows)] if all(
            type(n) is int and 1 <= n <= MAX_TERMINAL for n in (cols, rows)
        ):
            return cols, rows
    problem = f"must be columns and rows from 1 to {MAX_TERMINAL}, such as (80, 24)"
    raise InvalidAction(f"{problem}; not {quote(size)}", field=name)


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


def _flag(value: object, name: str) -> bool:
    if not isinstance(value, bool):  # The text "false" must not remove a tree.
        raise InvalidAction(f"must be True or False, not {quote(value)}", field=name)
    return value


def _snapshot_name(name: object) -> str | None:
    if is_id(name):
        raise InvalidAction("has the form of a snapshot's id; use another", field="name")
    return _name(name)


def _name(name: Any) -> str | None:
    try:
        return None if name is None else check_name(name)
    except ValueError as error:
        raise InvalidAction(str(error), field="name") from None


def _keep(keep: object) -> float | None:
    if keep is None:
        return None
    if isinstance(keep, int | float) and not isinstance(keep, bool) and 1 <= keep <= MAX_KEEP:
        return float(keep)
    problem = f"must be from 1 to {MAX_KEEP:,} seconds, which is a year; not {quote(keep)}"
    raise InvalidAction(problem, field="keep")


def _limit(limit: object) -> int | None:
    if limit is None or (type(limit) is int and 0 <= limit < 1 << 63):
        return limit
    problem = f"must be a whole number of bytes, 0 or more, or None; not {quote(limit)}"
    raise InvalidAction(problem, field="limit")


def _depth(depth: object) -> int:
    if type(depth) is int and 1 <= depth < 1 << 63:
        return depth
    raise InvalidAction(f"must be a whole number, 1 or more; not {quote(depth)}", field="depth")


def _content(content: object) -> bytes:
    try:
        data = whole_or_streamed(content)
    except ValueError as error:
        raise InvalidAction(str(error), field="content") from None
    if len(data) > MAX_FILE_BYTES:
        problem = "is over 64 MiB; send it with `upload` instead"
        raise InvalidAction(problem, field="content")
    return bytes(data)
