"""Enclosures: each sandbox's cgroup and folder on the host, which the watchdog knows of."""

import fcntl
import math
import os
import secrets
import select
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import goldcage_workers
from goldcage_core.errors import GoldcageError, HostError, Unavailable
from goldcage_workers.agent_link.sandbox import Consumed, Sandbox, SandboxStartError
from goldcage_workers.runtimes.host import cgroups, watchdog
from goldcage_workers.runtimes.host.cgroups import Cgroup
from goldcage_workers.runtimes.host.host_disk import host_disk
from goldcage_workers.runtimes.host.locked import locked
from goldcage_workers.runtimes.host.scratch import Scratch
from goldcage_workers.runtimes.host.watchdog import FOR_GOOD, Hold


def bare_environment() -> dict[str, str]:
    """Returns the few variables that a helper process needs.

    The worker's own environment may hold secrets.
    """
    return {name: os.environ[name] for name in ("PATH", "LD_LIBRARY_PATH") if name in os.environ}


def ends_within(process: subprocess.Popen[bytes], seconds: float) -> bool:
    """Waits for a process. `Popen.wait` would poll, and notice its end up to 50 ms late."""
    with suppress(ProcessLookupError), open(os.pidfd_open(process.pid), "rb", 0) as handle:
        poller = select.poll()
        poller.register(handle, select.POLLIN)
        if process.returncode is None and not poller.poll(seconds * 1000):
            return False
    process.wait()
    return True


class Enclosure:
    """One sandbox's cgroup and folder, and the processes started in them."""

    def __init__(self, enclosures: "Enclosures", folder: Path) -> None:
        self.id = folder.name
        self.folder = folder
        self.cgroup = Cgroup(self.id)
        self.disk = enclosures.disk
        self.held = ExitStack()
        """What is to be closed once its processes are gone."""
        self._enclosures = enclosures
        self._processes: list[subprocess.Popen[bytes]] = []
        self._destroying = threading.Lock()

    def spawn(self, argv: list[str], **options: Any) -> subprocess.Popen[bytes]:
        """Starts a process inside the cgroup, beyond the reach of the terminal's signals."""
        process = subprocess.Popen(self.cgroup.wrap(argv), start_new_session=True, **options)
        self._processes = [*(each for each in self._processes if each.returncode is None), process]
        return process

    def hold_until(self, deadline: float, suspend_at: float = math.inf) -> None:
        self._enclosures.hold(self.id, (deadline, suspend_at))

    def destroy(self) -> None:
        with self._destroying:
            for process in self._processes:
                process.kill()  # It may not have joined the cgroup yet.
            self.cgroup.kill()
            for process in self._processes:
                with suppress(subprocess.TimeoutExpired):
                    process.wait(30)
            self.disk.forget(self.id)
            with self.held:
                watchdog.remove_enclosure(self.folder, cgroups.own_parents())
            self._enclosures.forget(self.id)


class Enclosures:
    """Makes one runtime's enclosures, and keeps their watchdog running.

    It makes nothing until one is wanted.
    """

    def __init__(self, home: Path, runtime: str) -> None:
        self._root = home.absolute() / "run" / runtime
        self.disk = host_disk(home.absolute())
        self._lock = threading.RLock()
        self._enclosures: dict[str, Enclosure] = {}
        self._holds: dict[str, Hold] = {}
        self._owner: tuple[Path, int] | None = None
        self._watchdog: subprocess.Popen[bytes] | None = None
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
                    cgroups.record_parents(folder)
                    lock = os.open(folder / watchdog.LOCK, os.O_CREAT | os.O_RDWR, 0o600)
                    fcntl.flock(lock, fcntl.LOCK_EX)
                self._owner = folder, lock
            self._revive_watchdog()
            return self._owner[0]

    @contextmanager
    def starting(self, failure: str) -> Iterator[None]:
        """Surrounds a sandbox's start, and makes its errors those that `Runtime.start` raises."""
        with self.disk.starting():
            try:
                yield
            except Unavailable:  # It is an OSError too.
                raise
            except (OSError, HostError) as error:
                raise SandboxStartError(f"{failure}: {error}") from None

    def create(self) -> Enclosure:
        try:
            with self._lock:
                enclosure = Enclosure(self, self.folder / secrets.token_hex(6))
                enclosure.folder.mkdir(mode=0o700)
                self._enclosures[enclosure.id] = enclosure
                try:
                    enclosure.cgroup.create()
                except OSError:
                    enclosure.destroy()
                    raise
        except OSError as error:
            raise SandboxStartError(f"cannot make room for a sandbox: {error}") from None
        return enclosure

    def hold(self, enclosure: str, hold: Hold) -> None:
        with self._lock:
            if enclosure in self._enclosures and self._holds.get(enclosure, FOR_GOOD) != hold:
                self._holds[enclosure] = hold
                self._revive_watchdog()
                self._tell(enclosure, hold)

    def forget(self, enclosure: str) -> None:
        with self._lock:
            self._enclosures.pop(enclosure, None)
            if self._holds.pop(enclosure, FOR_GOOD) != FOR_GOOD:
                self._tell(enclosure, FOR_GOOD)

    def sweep(self) -> int:
        removed = 0
        if not self._root.is_dir():
            return removed
        with self._alone():
            owners = list(self._root.iterdir())
        for owner in owners:
            with suppress(OSError), open(owner / watchdog.LOCK, "ab") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                removed += watchdog.remove_all(owner)
        return removed

    def close(self) -> None:
        with self._lock:
            self._closed = True
            enclosures = list(self._enclosures.values())
        for enclosure in enclosures:
            enclosure.cgroup.kill()
        for enclosure in enclosures:
            with suppress(OSError):
                enclosure.destroy()
        with self._lock:
            self._enclosures.clear()
            if self._watchdog is not None:
                self._watchdog.communicate()
                self._watchdog = None
            if self._owner is not None:
                watchdog.remove_all(self._owner[0])
                os.close(self._owner[1])
                self._owner = None

    def _alone(self) -> AbstractContextManager[int]:
        """Keeps a sweep from seeing a folder that is made but not yet locked."""
        self._root.mkdir(parents=True, exist_ok=True)
        return locked(self._root)

    def _revive_watchdog(self) -> None:
        if self._watchdog is not None:
            if self._watchdog.poll() is None:
                return
            self._watchdog.communicate()
        assert self._owner is not None
        folder, lock = self._owner
        self._watchdog = subprocess.Popen(
            [sys.executable, "-S", "-P", "-m", watchdog.__name__, folder],
            env=bare_environment()
            | {"PYTHONPATH": str(Path(goldcage_workers.__file__).parents[1])},
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            bufsize=0,
            cwd="/",
            pass_fds=[lock],
            start_new_session=True,
        )
        for enclosure, hold in self._holds.items():
            self._tell(enclosure, hold)

    def _tell(self, enclosure: str, hold: Hold) -> None:
        if self._watchdog is not None and self._watchdog.stdin is not None:
            with suppress(BrokenPipeError):  # Its successor will be told everything.
                self._watchdog.stdin.write(f"{enclosure} {hold[0]!r} {hold[1]!r}\n".encode())


class EnclosedSandbox(Sandbox):
    """A sandbox that is wholly inside an enclosure."""

    def __init__(self, enclosure: Enclosure, stream: socket.socket, scratch: Scratch) -> None:
        self.id = enclosure.id
        self.enclosure = enclosure
        self.stream = stream
        self._closing = threading.Lock()
        self._cpu_before = 0.0
        self._peak_before = 0
        # The processor time at which a checkpoint began, and that of the earlier ones.
        self._excused: tuple[float | None, float] = None, 0.0
        # When the clock stops, and how far behind it is. One value, as any thread may read it.
        self._clock = math.inf, 0.0
        enclosure.disk.watch(self.id, scratch, self.kill)

    def hold_until(self, deadline: float, suspend_at: float = math.inf) -> None:
        (stops_at, behind), now = self._clock, time.monotonic()
        self._clock = max(suspend_at, now), behind + max(0, now - stops_at)
        self.enclosure.hold_until(deadline, suspend_at)

    def now(self) -> float:
        stops_at, behind = self._clock
        return min(time.monotonic(), stops_at) - behind

    def suspended(self) -> float:
        stops_at, behind = self._clock
        return behind + max(0, time.monotonic() - stops_at)

    def kill(self) -> None:
        self.enclosure.cgroup.kill()
        # The reader gets what has already arrived, then the end, however slow the dying is.
        with self._closing, suppress(OSError):
            self.stream.shutdown(socket.SHUT_RDWR)

    def out_of_memory(self) -> bool:
        return self.enclosure.cgroup.oom_kills() > 0

    def memory_kills(self) -> int:
        return self.enclosure.cgroup.oom_kills()

    def consumed(self) -> Consumed:
        cgroup = self.enclosure.cgroup
        return Consumed(
            cpu_seconds=max(0, cgroup.cpu_seconds() - self._cpu_before),
            # A peak that could not be reset may be an earlier action's, and is then a bound.
            peak_memory_bytes=cgroup.peak_bytes(),
        )

    def stopwatch(self) -> Callable[[], float]:
        before = self.cpu_clock()
        return lambda: self.cpu_clock() - before

    def cpu_clock(self) -> float:
        """Reads the seconds of processor time that count against its actions."""
        (held_at, excused), now = self._excused, self.enclosure.cgroup.cpu_seconds()
        return (now if held_at is None else held_at) - excused

    @contextmanager
    def _at_our_cost(self, cpus: float) -> Iterator[None]:
        """Keeps a checkpoint out of its actions' `cpu_timeout`, and gives it a whole processor."""
        cgroup, excused = self.enclosure.cgroup, self._excused[1]
        self._excused = (began := cgroup.cpu_seconds()), excused
        try:
            if cpus < 1:
                cgroup.limit(cpus=1)
            yield
        finally:
            self._excused = None, excused + max(0, cgroup.cpu_seconds() - began)
            if cpus < 1:
                with suppress(FileNotFoundError):  # It has been destroyed.
                    cgroup.limit(cpus=cpus)

    def verify(self) -> None:
        try:
            self.enclosure.disk.verify(self.id)
        except GoldcageError:
            self.spoiled = True
            raise

    def note_unused(self) -> None:
        self.enclosure.disk.note_unused(self.id)

    def reset_usage(self) -> None:
        self.enclosure.disk.begin(self.id)
        cgroup = self.enclosure.cgroup
        self._cpu_before = cgroup.cpu_seconds()
        self._peak_before = 0 if cgroup.reset_peak() else cgroup.peak_bytes()

    def resident_bytes(self) -> int:
        return self.enclosure.cgroup.resident_bytes()

    def destroy(self) -> None:
        self.kill()
        self.enclosure.destroy()
        with self._closing:
            self.stream.close()
