"""One Firecracker process under the jailer, in an enclosure of its own."""

import os
import select
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from tenacity import RetryCallState, Retrying, retry_if_exception_type

from goldcage_core.explain import quote
from goldcage_workers.runtimes.firecracker.disks import PATH
from goldcage_workers.runtimes.firecracker.locks import reserve_uid
from goldcage_workers.runtimes.host.enclosures import Enclosure

API_SOCKET = "api.sock"
MAX_OPEN_FILES = 256
CONSOLE_BYTES = 64 << 10


class Jail:
    """The root folder, user and sockets of one VMM, and its launch under the jailer.

    Files are put in `root`, under the same names in every jail, as a snapshot requires.
    """

    def __init__(self, enclosure: Enclosure, state: Path, first_uid: int) -> None:
        self.enclosure = enclosure
        self.root = enclosure.folder / "firecracker" / enclosure.id / "root"
        with ExitStack() as held:
            held.callback(enclosure.destroy)
            self.root.mkdir(parents=True)
            self.uid, reservation = reserve_uid(state / "uids", first_uid)
            held.enter_context(reservation)
            # The serial console and the VMM's log share a pipe that is read only to explain a
            # failed start. Once it is full, the VMM drops what more it has to say.
            reader, writer = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
            self._console = held.enter_context(os.fdopen(reader, "rb", buffering=0))
            # The VMM's end is open for reading too, so the pipe cannot break when the worker
            # dies: Firecracker hangs on a broken one, and its VM could then never end by itself.
            with os.fdopen(writer, "wb"):
                both = os.open(f"/proc/self/fd/{writer}", os.O_RDWR | os.O_NONBLOCK)
            self._console_input = held.enter_context(os.fdopen(both, "wb", buffering=0))
            self._held = held.pop_all()

    def share(self, source: Path, name: str) -> None:
        """Links in a file that every jail has. It stays root's, so no VMM can change it."""
        os.link(source, self.root / name)

    def hand_over(self, name: str) -> None:
        os.chown(self.root / name, self.uid, self.uid)
        (self.root / name).chmod(0o600)

    def launch(self, installation: Path, largest_file: int) -> None:
        # The enclosure is already the VM's cgroup, so the jailer is asked for none. A network
        # namespace made by `unshare` needs no mount, and so ends with the process.
        argv = [
            *("unshare", "--net", "--ipc", "--uts", "--", str(installation / "jailer")),
            *("--id", self.enclosure.id, "--exec-file", str(installation / "firecracker")),
            *("--uid", str(self.uid), "--gid", str(self.uid), "--new-pid-ns"),
            *("--chroot-base-dir", str(self.enclosure.folder)),
            *("--resource-limit", f"fsize={largest_file}"),
            *("--resource-limit", f"no-file={MAX_OPEN_FILES}"),
            *("--", "--api-sock", API_SOCKET, "--level", "Warn"),
        ]
        with self._console_input as output:
            self._jailer = self.enclosure.spawn(
                argv, stdin=subprocess.DEVNULL, stdout=output, stderr=output, env={"PATH": PATH}
            )

    def listen(self, name: str) -> None:
        """Makes the one socket that the guest can reach."""
        self._listener = self._held.enter_context(socket.socket(socket.AF_UNIX))
        with self._address(name) as address:
            self._listener.bind(address)
        self.hand_over(name)
        self._listener.listen()

    def accept(self, deadline: float) -> socket.socket:
        poller = select.poll()
        poller.register(self._listener, select.POLLIN)
        poller.register(self._console, select.POLLHUP)
        left = deadline - time.monotonic()
        if left <= 0 or not poller.poll(left * 1000):
            raise TimeoutError
        if self.exited():
            raise ConnectionResetError
        return self._held.enter_context(self._listener.accept()[0])

    def connect(self, deadline: float) -> socket.socket:
        """Connects to the VMM's API.

        The VMM owns the socket's name, so never call this after a tenant's code has run.
        """

        def attempt() -> socket.socket:
            with ExitStack() as on_failure, self._address(API_SOCKET) as address:
                connection = on_failure.enter_context(socket.socket(socket.AF_UNIX))
                connection.settimeout(max(deadline - time.monotonic(), 0.001))
                connection.connect(address)
                on_failure.pop_all()
            return connection

        return Retrying(
            retry=retry_if_exception_type((ConnectionError, FileNotFoundError)),
            stop=lambda _: self.exited() or time.monotonic() > deadline,
            wait=_backoff,
            reraise=True,
        )(attempt)

    def seal(self, deadline: float) -> None:
        """Leaves the VMM no socket to reach or be reached by, and nowhere to make a file."""
        self._jailer.wait(max(deadline - time.monotonic(), 0))
        self._listener.close()
        (self.root / API_SOCKET).unlink()
        for folder, _, _ in os.walk(self.root):
            os.chown(folder, 0, 0)
            os.chmod(folder, 0o755)

    def exited(self) -> bool:
        poller = select.poll()
        poller.register(self._console, select.POLLHUP)
        return bool(poller.poll(0))

    def last_words(self) -> str:
        """Returns what the console says went wrong, fit for a message."""
        text = (self._console.read(CONSOLE_BYTES) or b"").decode(errors="replace")
        # A dying init says why just before the kernel's panic, and a long trace follows.
        before, panic, after = text.partition("Kernel panic")
        lines = (before + panic + after.partition("\n")[0]).strip().splitlines()
        return quote(" | ".join(line.strip()[-200:] for line in lines[-3:]), 620) if lines else ""

    def destroy(self) -> None:
        self.enclosure.destroy()
        with suppress(OSError):
            self._held.close()

    @contextmanager
    def _address(self, name: str) -> Iterator[str]:
        """The jail's own path is too long for a socket's address."""
        root = os.open(self.root, os.O_PATH | os.O_DIRECTORY)
        try:
            yield f"/proc/self/fd/{root}/{name}"
        finally:
            os.close(root)


def _backoff(state: RetryCallState) -> float:
    """A tenth of the time waited so far: prompt on a quick host, and cheap on a slow one."""
    return min(0.001 + (state.seconds_since_start or 0) / 10, 0.25)
