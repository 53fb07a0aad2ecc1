"""What goes into a sandbox and what comes out, whichever runtime it is."""

import socket
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, Protocol

from goldcage_core.contract.options import USUAL_CWD, USUAL_USER
from goldcage_core.contract.result import Cut, ExceptionInfo
from goldcage_core.contract.status import Status

Kind = Literal["python", "shell", "command", "wasm", "watch"]
Content = Callable[[], Iterable[bytes]]
"""Gives an input's bytes in pieces, afresh on each call, so that none is held whole."""


@dataclass(frozen=True, kw_only=True)
class Task:
    """One action, as a sandbox sees it."""

    kind: Kind
    key: str = ""
    """The name by which a session's command is found again in a restored sandbox."""
    attempt: int = 1
    """An adopted command's output goes on only within one attempt. A later one starts its own."""
    source: bytes = b""
    """The script or module; empty for a command, and for a module that is the image's."""
    args: Sequence[str] = ()
    """The script's arguments, or a command's whole argv."""
    shell_name: str = ""
    """The session's shell whose state a shell script starts from."""
    interpreter_name: str = ""
    """The session's interpreter that a cell runs in, if not the default one."""
    env: Mapping[str, str] = field(default_factory=dict)
    stdin: Content | None = None
    files: Mapping[str, Content] = field(default_factory=dict)
    modes: Mapping[str, str] = field(default_factory=dict)
    unpack: Sequence[str] = ()
    outputs: Sequence[str] = ()
    """One that ends in a slash is a folder to return whole, as a tar archive."""
    user: str = USUAL_USER
    cwd: str = USUAL_CWD
    """An absolute path."""
    timeout: float = 60
    cpu_timeout: float | None = None
    max_output: int = 1 << 20
    max_file_bytes: int = 64 << 20
    """The most that the returned files may hold together."""
    egress: Callable[[socket.socket], None] | None = None
    """Takes over each connection that the action makes to `PROXY_PORT`. It must not block."""
    trust: bytes = b""
    """Certificates, which the action finds at `TRUST_PATH`."""
    network_files: Mapping[str, bytes] = field(default_factory=dict)
    """What the proxy tells the sandbox of its grants, by paths in /run."""


class Sink(Protocol):
    """Hears of an action's progress, on the thread that runs it. What it raises ends the run."""

    def beginning(self) -> None:
        """Hears that the inputs are in place. The action starts only if this returns."""

    def output(self, stream: Literal["stdout", "stderr"], data: bytes) -> None:
        """Takes kept output: each stream's head as it is written, and its tail at the end."""

    def ended(self) -> None:
        """Hears that the action is over. Its files come next."""

    def file(self, name: str, content: Iterable[bytes]) -> None:
        """Takes one returned file under a checked name. If `content` raises, keep none of it."""


class NullSink:
    """A sink that keeps nothing."""

    def beginning(self) -> None:
        pass

    def output(self, stream: str, data: bytes) -> None:
        pass

    def ended(self) -> None:
        pass

    def file(self, name: str, content: Iterable[bytes]) -> None:
        deque(content, maxlen=0)


@dataclass(frozen=True, kw_only=True)
class Outcome:
    """How an action that began came to its end."""

    status: Status
    """Succeeded, failed, timed out or out of memory; lost if the sandbox died or was killed.

    A session's step may also be cancelled.
    """
    exit_code: int | None = None
    limit: Literal["cpu", "wall"] | None = None
    """Which timeout it met, if it timed out."""
    truncated: bool = False
    cuts: Mapping[str, Cut] = field(default_factory=dict)
    file_modes: Mapping[str, str] = field(default_factory=dict)
    file_errors: Mapping[str, str] = field(default_factory=dict)
    skipped_files: tuple[str, ...] = ()
    files_lost: bool = False
    """The action ended, but its sandbox failed before all the files asked for were collected."""
    error: str | None = None
    """Why it was lost, or a session's variables were. Never the action's own text."""
    value: str | None = None
    """The repr of the last expression of a session's Python step."""
    figures: tuple[bytes, ...] = ()
    """They begin as PNG files do. Nothing more is known of them."""
    figures_dropped: int = 0
    displays: tuple[bytes, ...] = ()
    """Each in the layout of `contract.displays`. Nothing is known of their content."""
    displays_dropped: int = 0
    value_display: int | None = None
    exception: ExceptionInfo | None = None
    variables_lost: bool = False
    errno: int | None = None
    """Why a file operation failed."""
    entries: tuple[tuple[str, str, int], ...] = ()
    """A listing's names, kinds and sizes."""
