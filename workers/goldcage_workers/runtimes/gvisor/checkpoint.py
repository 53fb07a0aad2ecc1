"""Writes a running sandbox's memory image, within bounds of time, memory and disk."""

import fcntl
import os
import resource
import signal
import socket
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from goldcage_workers.agent_link.sandbox import CheckpointError
from goldcage_workers.runtimes.gvisor import launch, memory_image, runsc
from goldcage_workers.runtimes.gvisor.memory_guard import MOST_OVERHEAD, loans
from goldcage_workers.runtimes.gvisor.sandbox import GvisorSandbox
from goldcage_workers.runtimes.host.enclosures import Enclosure, ends_within
from goldcage_workers.runtimes.host.scratch import Scratch

MOST_CACHED = 256 << 20
"""A larger image goes straight to the disk, as the host's cache counts as the sandbox's memory."""
GRACE = 5.0
"""Seconds for gVisor to stop writing, or to close the files, before it is killed."""

_LOOK_SECONDS = 0.02
_NO_ROOM = "the worker's disk has no room for the sandbox's memory; free some of it"
_NO_MEMORY = "the worker has too little memory free to save the sandbox; try again later"


class SavableSandbox(GvisorSandbox):
    """A sandbox that runsc can checkpoint."""

    def __init__(self, enclosure: Enclosure, stream: socket.socket, plan: launch.Launch) -> None:
        self._plan, self._scratch = plan, Scratch(plan.scratch_file)
        self.disks = plan.disks
        self._saving = threading.Lock()
        self._heap = self._held = 0
        super().__init__(enclosure, stream, self._scratch, plan.shape)

    def pause(self) -> None:
        if self._saving.acquire(blocking=False):  # A checkpoint would wait for ever.
            try:
                super().pause()
            finally:
                self._saving.release()

    def checkpoint(self, folder: Path) -> None:
        try:
            with self._saving, ExitStack() as stack:
                size = self.resident_bytes() + self._scratch.host_bytes()
                if not stack.enter_context(self.enclosure.disk.room_for(folder, size)):
                    raise CheckpointError(_NO_ROOM)
                held = self.enclosure.cgroup.unshared_bytes()
                heap = min(held, self._heap + max(0, held - self._held))
                loan = stack.enter_context(loans.take(memory_image.working_memory(held)))
                if held + loan < 4 * heap:  # It would die in the attempt.
                    raise CheckpointError(_NO_MEMORY)
                if self._paused:
                    stack.callback(super().pause)
                    self.resume()
                self.outlive_offenders()
                assert self._guard
                stack.enter_context(self._guard.standing_by(loan))
                stack.enter_context(self._at_our_cost(self._plan.shape.cpus))
                stack.callback(self.note_heap, heap)
                self._write(folder.absolute(), size, held)
                memory_image.write_note(folder, self._plan, heap)
        except OSError as error:
            raise CheckpointError(f"gVisor did not save the sandbox: {error.strerror}") from None

    def note_heap(self, heap: int) -> None:
        """Notes how much of what gVisor now holds is in use. A save or restore leaves the rest."""
        self._heap, self._held = heap, self.enclosure.cgroup.unshared_bytes()

    def _write(self, folder: Path, size: int, heap: int) -> None:
        words = ["checkpoint", f"--image-path={folder}", "--leave-running", "--compression=none"]
        if size > MOST_CACHED and _takes_direct_writes(folder):
            words.append("--direct")
        messages, theirs = socket.socketpair()
        with messages:
            with theirs:
                process = self.enclosure.spawn(
                    self._plan.command(*words),
                    stdin=subprocess.DEVNULL,
                    stdout=theirs,
                    stderr=theirs,
                    cwd=self.enclosure.folder,
                    env=launch.ENVIRONMENT,
                )
            try:
                why = self._watch(process, folder, self.now() + memory_image.patience(size, heap))
            except BaseException:
                self.kill()  # It would go on writing unwatched.
                raise
            if process.returncode:
                why = why or runsc.complaint(messages) or "it has ended"
        # Through an open file, a subverted kernel could fill the disk or change what was checked.
        if not self._soon(lambda: not any(map(_open_for_writing, folder.iterdir())), self.now()):
            self.kill()
            why = why or "it kept the memory image open"
        if why:
            raise CheckpointError(f"gVisor did not save the sandbox: {why}")

    def _watch(self, process: subprocess.Popen[bytes], folder: Path, deadline: float) -> str | None:
        """Waits for the command. If it had to be stopped, returns why."""
        most = 2 * self._memory_limit + (self._plan.shape.disk_mb << 20) + 2 * MOST_OVERHEAD
        while not ends_within(process, _LOOK_SECONDS):
            if self.now() > deadline:
                why = "it took too long"
            elif (written := memory_image.size_of(folder)) > most:
                why = "it wrote more than the sandbox can hold"
            elif written and self.enclosure.disk.spare(folder) < 0:
                why = _NO_ROOM
            else:
                continue
            with self._failing_writes():
                if not self._soon(lambda: process.poll() is not None, max(deadline, self.now())):
                    self.kill()
            return why
        return None

    @contextmanager
    def _failing_writes(self) -> Iterator[None]:
        """runsc cannot call a checkpoint off, but its kernel gives up and runs on at an error."""
        with ExitStack() as undo:
            with suppress(OSError):  # It has died.
                if (kernel := self._kernel) and kernel in self.enclosure.cgroup.pids():
                    before = resource.prlimit(kernel, resource.RLIMIT_FSIZE)
                    resource.prlimit(kernel, resource.RLIMIT_FSIZE, (0, before[1]))
                    undo.enter_context(suppress(ProcessLookupError))
                    undo.callback(resource.prlimit, kernel, resource.RLIMIT_FSIZE, before)
            yield

    def _soon(self, happened: Callable[[], bool], deadline: float) -> bool:
        while not happened():
            if self.now() > deadline + GRACE:
                return False
            time.sleep(0.001)
        return True


def _takes_direct_writes(folder: Path) -> bool:
    try:
        os.close(os.open(folder, os.O_TMPFILE | os.O_WRONLY | os.O_DIRECT))
    except OSError:
        return False
    return True


def _open_for_writing(path: Path) -> bool:
    """Linux gives a read lease only on a file that nobody can write through any descriptor."""
    with path.open("rb") as file:
        fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)  # The usual signal would end the worker.
        try:
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_UNLCK)
        except OSError as error:  # Any other means that the file system has no leases.
            return isinstance(error, BlockingIOError)
    return False
