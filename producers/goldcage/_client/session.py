"""A session, for ordinary code."""

import builtins
import socket
from collections.abc import Mapping
from functools import partial
from typing import Any, Self, TypeVar

from goldcage._backends.base import Backend
from goldcage._backends.forks import fork
from goldcage._backends.leaving import tidy
from goldcage._backends.processes.route import Route
from goldcage._backends.processes.starting import Found, Tty, find, starting
from goldcage._backends.sessions import AnyPath, AnyUser, SessionBackend
from goldcage._client.driver import one
from goldcage._client.job import Job
from goldcage._client.process import Process
from goldcage._client.shell import Shell
from goldcage._client.watch import Watcher
from goldcage_core.contract.action import Action
from goldcage_core.contract.addresses import USUAL_LIFE
from goldcage_core.contract.file_stat import FileStat
from goldcage_core.contract.images import ImageInfo
from goldcage_core.contract.live import Port
from goldcage_core.contract.operations import (
    Download,
    FileOperation,
    List,
    MakeFolder,
    Move,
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
from goldcage_core.contract.result import FileInfo, Result
from goldcage_core.contract.session_info import SessionInfo, SessionState
from goldcage_core.contract.snapshots import Snapshot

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

    def shell(self, name: str | None = None) -> Shell:
        """Gives a shell that remembers: a new one, or the session's shell of that name."""
        return Shell(self.run, self.submit, name)

    def stop_interpreter(self, name: str | None = None) -> None:
        """Ends the interpreter of that name, or the default one, after the earlier steps."""
        self._perform(StopInterpreter.of(name))

    def start(self, action: Action, tty: Tty = False, *, wait: float | None = None) -> Process:
        """Starts the action beside the steps, and returns once it runs or has ended.

        `tty` gives it a terminal: True for 80 by 24, or its columns and rows.
        """
        return self._start(starting(action, tty), wait)

    def processes(self) -> builtins.list[Process]:
        """Lists the running processes, whoever started them."""
        return [self._process(each) for each in self._sessions.processes(self.id)]

    def process(self, process_id: str) -> Process:
        """Finds a process by its id, running or not. Raises `JobNotFound`."""
        return self._process(one(partial(find, self._jobs, self.id, process_id, None)))

    def url(self, port: int, expires: float = USUAL_LIFE) -> str:
        """Makes an address for HTTP and WebSockets on a port. Whoever has it needs no key."""
        return self._sessions.url(self.id, port, expires)

    def connect(self, port: int) -> socket.socket:
        """Connects to a TCP port of the sandbox. Raises `PortClosed` if nothing listens there."""
        return self._sessions.dial(self.id, Port(port))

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
        attributes: Mapping[str, str] | None = None,
        user: AnyUser = None,
        cwd: AnyPath | None = None,
    ) -> None:
        """Writes bytes, text or a local `Path`'s content, and makes any missing folders.

        `attributes` replace the file's extended attributes in `user.`.
        """
        self._perform(Write.of(path, content, attributes).by(user, cwd))

    def list(
        self, path: AnyPath = ".", *, user: AnyUser = None, cwd: AnyPath | None = None
    ) -> builtins.list[FileInfo]:
        """Lists what a folder holds, by name."""
        return self._perform(List.of(path).by(user, cwd))

    def walk(
        self,
        path: AnyPath = ".",
        depth: int = 1,
        *,
        user: AnyUser = None,
        cwd: AnyPath | None = None,
    ) -> builtins.list[FileStat]:
        """Describes all under a folder to `depth` levels, each folder before what it holds."""
        return self._perform(Walk.of(path, depth).by(user, cwd))

    def stat(
        self,
        path: AnyPath,
        *,
        follow: bool = False,
        user: AnyUser = None,
        cwd: AnyPath | None = None,
    ) -> FileStat:
        """Describes a path. With `follow`, a link stands for what it leads to."""
        return self._perform(Stat.of(path, follow).by(user, cwd))

    def remove(
        self,
        path: AnyPath,
        recursive: bool = False,
        *,
        user: AnyUser = None,
        cwd: AnyPath | None = None,
    ) -> None:
        """Removes a file, a link or an empty folder; with `recursive`, any folder."""
        self._perform(Remove.of(path, recursive).by(user, cwd))

    def move(
        self,
        source: AnyPath,
        destination: AnyPath,
        *,
        user: AnyUser = None,
        cwd: AnyPath | None = None,
    ) -> None:
        """Gives a file, a link or a folder another path, and makes any missing folders."""
        self._perform(Move.of(source, destination).by(user, cwd))

    def mkdir(self, path: AnyPath, *, user: AnyUser = None, cwd: AnyPath | None = None) -> bool:
        """Makes a folder and those above it. False if it was there already."""
        return self._perform(MakeFolder.of(path).by(user, cwd))

    def watch(
        self,
        path: AnyPath = ".",
        recursive: bool = False,
        *,
        user: AnyUser = None,
        cwd: AnyPath | None = None,
    ) -> Watcher:
        """Reports changes under a path, from the moment that it returns."""
        watch = Watch.of(path, recursive).by(user, cwd)
        return Watcher(self._start(watch, None)._route, watch).begin()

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

    def snapshot(self, name: str | None = None, keep: float | None = None) -> Snapshot:
        """Saves its memory, processes and files, after the earlier steps. The session runs on.

        `name` moves here from any snapshot that has it. `keep` is in seconds, if not 30 days.
        """
        return self._perform(TakeSnapshot.of(name, keep))

    def fork(self, count: int = 1, *, wait: float | None = None) -> builtins.list["Session"]:
        """Opens copies of the session as it is after the earlier steps: all of them, or none.

        They have its options. Each is closed on its own.
        """
        copies = one(partial(fork, self._jobs, self._sessions, self.id, count, wait))
        return [Session(self._jobs, self._sessions, each, owned=True) for each in copies]

    def pause(self) -> None:
        """Saves it after the earlier steps, and frees its worker. Its next use resumes it."""
        self._perform(Pause())

    def set_deadline(self, seconds: float) -> None:
        """Has it expire, or pause if it was opened so, `seconds` from now, sooner or later."""
        self._sessions.set_deadline(self.id, seconds)

    def info(self) -> SessionInfo:
        """Gives its options and state, such as whether it is `paused`, and does not resume it."""
        return self._sessions.info(self.id)

    def state(self) -> SessionState:
        """Says `open`, even if it is paused, or how it ended: `closed`, `expired` or `lost`."""
        return self.info().state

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

    def _start(self, step: Start | Watch, wait: float | None, most_output: bool = False) -> Process:
        call = partial(self._sessions.start, self.id, step, wait, most_output=most_output)
        return self._process(one(call))

    def _process(self, found: Found) -> Process:
        return Process(Route(self._jobs, self._sessions, self.id, found.id), found)

    def _perform(self, operation: FileOperation[T]) -> T:
        return one(partial(self._sessions.perform, self.id, operation))
