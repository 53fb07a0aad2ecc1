"""A cell is a sandbox's place on the host: a cgroup and a folder, watched by the warden."""

import fcntl
import math
import os
import secrets
import socket
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import goldcage_workers
from goldcage._errors import HostError
from goldcage_workers.sandboxes import cgroups, warden
from goldcage_workers.sandboxes.base import Consumed, Sandbox, SandboxStartError
from goldcage_workers.sandboxes.cgroups import Cgroup


def bare_environment() -> dict[str, str]:
    """For a helper process. The worker's own environment may hold secrets."""
    return {name: os.environ[name] for name in ("PATH", "LD_LIBRARY_PATH") if name in os.environ}


class Cell:
    def __init__(self, cells: "Cells", folder: Path) -> None:
        self.id = folder.name
        self.folder = folder
        self.cgroup = Cgroup(self.id)
        self._cells = cells
        self._processes: list[subprocess.Popen[bytes]] = []
        self._destroying = threading.Lock()

    def spawn(self, argv: list[str], **options: Any) -> subprocess.Popen[bytes]:
        """Starts a process inside the cgroup, beyond the reach of the terminal's signals."""
        process = subprocess.Popen(self.cgroup.wrap(argv), start_new_session=True, **options)
        self._processes.append(process)
        return process

    def hold_until(self, deadline: float) -> None:
        self._cells.hold(self.id, deadline)

    def destroy(self) -> None:
        with self._destroying:
            for process in self._processes:
                process.kill()  # It may not have joined the cgroup yet.
            self.cgroup.kill()
            for process in self._processes:
                with suppress(subprocess.TimeoutExpired):
                    process.wait(30)
            warden.remove_cell(self.folder)
            self._cells.forget(self.id)


class Cells:
    """All the cells of one runtime in this process. It makes nothing until one is wanted."""

    def __init__(self, home: Path, runtime: str) -> None:
        self._root = home.absolute() / "run" / runtime
        self._lock = threading.RLock()
        self._cells: dict[str, Cell] = {}
        self._deadlines: dict[str, float] = {}
        self._owner: tuple[Path, int] | None = None
        self._warden: subprocess.Popen[bytes] | None = None
        self._closed = False

    @staticmethod
    def check() -> None:
        if os.geteuid() != 0:
            raise HostError("sandboxes can be started only by root; run this with sudo")
        try:
            cgroups.make_parent()
        except OSError as error:
            raise HostError(
                f"cannot make cgroups ({error.strerror}); "
                "run on a host where root may write to /sys/fs/cgroup"
            ) from None

    @property
    def folder(self) -> Path:
        """This process's own folder, which goes when the process does."""
        with self._lock:
            if self._closed:
                raise SandboxStartError("the runtime is closed")
            if self._owner is None:
                cgroups.make_parent()
                with self._alone():
                    folder = self._root / secrets.token_hex(4)
                    folder.mkdir(mode=0o700)
                    lock = os.open(folder / warden.LOCK, os.O_CREAT | os.O_RDWR, 0o600)
                    fcntl.flock(lock, fcntl.LOCK_EX)
                self._owner = folder, lock
            self._revive_warden()
            return self._owner[0]

    def create(self) -> Cell:
        try:
            with self._lock:
                cell = Cell(self, self.folder / secrets.token_hex(6))
                cell.folder.mkdir(mode=0o700)
                self._cells[cell.id] = cell
                try:
                    cell.cgroup.create()
                except OSError:
                    cell.destroy()
                    raise
        except OSError as error:
            raise SandboxStartError(f"cannot make room for a sandbox: {error}") from None
        return cell

    def hold(self, cell: str, deadline: float) -> None:
        with self._lock:
            if cell in self._cells and self._deadlines.get(cell, math.inf) != deadline:
                self._deadlines[cell] = deadline
                self._revive_warden()
                self._tell(cell, deadline)

    def forget(self, cell: str) -> None:
        with self._lock:
            self._cells.pop(cell, None)
            if self._deadlines.pop(cell, math.inf) != math.inf:
                self._tell(cell, math.inf)

    def sweep(self) -> int:
        removed = 0
        if not self._root.is_dir():
            return removed
        with self._alone():
            owners = list(self._root.iterdir())
        for owner in owners:
            with suppress(OSError), open(owner / warden.LOCK, "ab") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                removed += warden.remove_all(owner)
        return removed

    def close(self) -> None:
        with self._lock:
            self._closed = True
            cells = list(self._cells.values())
        for cell in cells:
            cell.cgroup.kill()
        for cell in cells:
            with suppress(OSError):
                cell.destroy()
        with self._lock:
            self._cells.clear()
            if self._warden is not None:
                self._warden.communicate()
                self._warden = None
            if self._owner is not None:
                warden.remove_all(self._owner[0])
                os.close(self._owner[1])
                self._owner = None

    @contextmanager
    def _alone(self) -> Iterator[None]:
        """Keeps a sweep from seeing a folder that is made but not yet locked."""
        self._root.mkdir(parents=True, exist_ok=True)
        fd = os.open(self._root, os.O_RDONLY)
        try:
            fcntl.flock(fd, fcntl.LOCK_EX)
            yield
        finally:
            fcntl.flock(fd, fcntl.LOCK_UN)
            os.close(fd)

    def _revive_warden(self) -> None:
        if self._warden is not None:
            if self._warden.poll() is None:
                return
            self._warden.communicate()
        assert self._owner is not None
        folder, lock = self._owner
        self._warden = subprocess.Popen(
            [sys.executable, "-S", "-P", "-m", warden.__name__, folder],
            env=bare_environment()
            | {"PYTHONPATH": str(Path(goldcage_workers.__file__).parents[1])},
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            bufsize=0,
            cwd="/",
            pass_fds=[lock],
            start_new_session=True,
        )
        for cell, deadline in self._deadlines.items():
            self._tell(cell, deadline)

    def _tell(self, cell: str, deadline: float) -> None:
        if self._warden is not None and self._warden.stdin is not None:
            with suppress(BrokenPipeError):  # Its successor will be told everything.
                self._warden.stdin.write(f"{cell} {deadline!r}\n".encode())


class CellSandbox(Sandbox):
    """A sandbox that is wholly inside a cell."""

    def __init__(self, cell: Cell, stream: socket.socket) -> None:
        self.id = cell.id
        self.cell = cell
        self.stream = stream
        self._closing = threading.Lock()
        self._cpu_before = 0.0
        self._peak_before = 0

    def hold_until(self, deadline: float) -> None:
        self.cell.hold_until(deadline)

    def kill(self) -> None:
        self.cell.cgroup.kill()
        # The reader gets what has already arrived, then the end, however slow the dying is.
        with self._closing, suppress(OSError):
            self.stream.shutdown(socket.SHUT_RDWR)

    def out_of_memory(self) -> bool:
        return self.cell.cgroup.oom_kills() > 0

    def consumed(self) -> Consumed:
        cgroup = self.cell.cgroup
        peak = cgroup.peak_bytes()
        return Consumed(
            cpu_seconds=max(0, cgroup.cpu_seconds() - self._cpu_before),
            # A peak that could not be reset, and has not risen, is an earlier action's.
            peak_memory_bytes=peak if peak > self._peak_before else cgroup.memory_bytes(),
        )

    def reset_usage(self) -> None:
        cgroup = self.cell.cgroup
        self._cpu_before = cgroup.cpu_seconds()
        self._peak_before = 0 if cgroup.reset_peak() else cgroup.peak_bytes()

    def resident_bytes(self) -> int:
        return self.cell.cgroup.resident_bytes()

    def destroy(self) -> None:
        self.kill()
        self.cell.destroy()
        with self._closing:
            self.stream.close()
