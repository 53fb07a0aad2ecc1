"""One Firecracker process under the jailer, in an enclosure of its own."""

import os
import select
import socket
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from tenacity import RetryCallState, Retrying, retry_if_exception_type

from goldcage_core.explain import quote
from goldcage_workers.agent_link.sandbox import SandboxStartError
from goldcage_workers.runtimes.firecracker.api import Api, Deadline
from goldcage_workers.runtimes.firecracker.boot import init
from goldcage_workers.runtimes.firecracker.disks import PATH, copy_sparsely
from goldcage_workers.runtimes.firecracker.locks import reserve_uid
from goldcage_workers.runtimes.host.enclosures import Enclosure

API_SOCKET = "api.sock"
_SOCKETS = "sockets"
VSOCK = f"{_SOCKETS}/vsock"
_LISTENER = f"{VSOCK}_{init.PORT}"
_NEEDLESS_DEVICES = ("dev/net/tun", "dev/userfaultfd")
MAX_OPEN_FILES = 256
CONSOLE_BYTES = 64 << 10


class Jail:
    """The root folder, user and sockets of one VMM, and its launch under the jailer.

    Files are put in `root`, under the same names in every jail, as a memory image requires.
    """

    def __init__(self, enclosure: Enclosure, state: Path, first_uid: int) -> None:
        self.enclosure = enclosure
        self.root = enclosure.folder / "firecracker" / enclosure.id / "root"
        self.password = b""
        """What the guest's first process must say when it next dials."""
        self._listener: socket.socket | None = None
        with ExitStack() as held:
            held.callback(enclosure.destroy)
            held.callback(self.stop_listening)
            (self.root / _SOCKETS).mkdir(parents=True)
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
        """Puts in a file that other jails may have. It stays root's, so no VMM can change it."""
        target, found = self.root / name, source.stat()
        fit = found.st_uid == 0 and found.st_mode & 0o026 == 0o004
        if fit and found.st_dev == self.root.stat().st_dev:
            os.link(source, target)
        else:
            copy_sparsely(source, target)
            target.chmod(0o444)

    def hand_over(self, name: str) -> None:
        os.chown(self.root / name, self.uid, self.uid)
        (self.root / name).chmod(0o600)

    @contextmanager
    def lending(self, *names: str) -> Iterator[None]:
        """Lets the VMM open these files during the block. They are made if they are missing."""
        try:
            for name in names:
                (self.root / name).touch(0o600)
                self.hand_over(name)
            yield
        finally:
            for name in names:
                os.chown(self.root / name, 0, 0)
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

    def listen(self) -> None:
        """Makes the one socket that the guest can reach. It stays root's, so it stays in place."""
        self.stop_listening()
        self._listener = socket.socket(socket.AF_UNIX)
        with self._address(_LISTENER) as address:
            self._listener.bind(address)
        os.chown(self.root / _LISTENER, 0, self.uid)
        (self.root / _LISTENER).chmod(0o660)
        self._listener.listen()

    def stop_listening(self) -> None:
        if self._listener:
            self._listener.close()
        (self.root / _LISTENER).unlink(missing_ok=True)

    def accept(self, deadline: Deadline) -> socket.socket:
        assert self._listener
        try:
            poller = select.poll()
            poller.register(self._listener, select.POLLIN)
            poller.register(self._console, select.POLLHUP)
        except ValueError:  # Another thread has destroyed the jail.
            raise ConnectionResetError from None
        while not poller.poll(deadline.left() * 1000):
            continue
        if self.exited():
            raise ConnectionResetError
        return self._listener.accept()[0]

    def take_over(self, deadline: Deadline) -> None:
        """Takes the API and the folders from a VMM that has yet to be given a guest.

        From here on it may be hostile, so the one connection is kept. It can then make files
        only beside its vsock, and can replace none of the host's.
        """
        self._api = Api(self._held.enter_context(self._connect(deadline)), deadline)
        self._jailer.wait(deadline.left())
        for name in (API_SOCKET, *_NEEDLESS_DEVICES):
            (self.root / name).unlink(missing_ok=True)
        for folder, _, _ in os.walk(self.root):
            os.chown(folder, 0, 0)
            os.chmod(folder, 0o755)
        os.chown(self.root / _SOCKETS, 0, self.uid)
        (self.root / _SOCKETS).chmod(0o1770)

    def api(self, deadline: Deadline) -> Api:
        self._api.deadline = deadline
        return self._api

    def seal(self) -> None:
        """Leaves the VMM no socket to reach, and nowhere to make a file."""
        sockets = self.root / _SOCKETS
        os.chown(sockets, 0, 0)
        sockets.chmod(0o755)
        self.stop_listening()
        (self.root / VSOCK).unlink()  # The host never dials.
        with os.scandir(sockets) as left:
            if next(left, None):
                raise SandboxStartError("Firecracker made files that it has no use for")

    def _connect(self, deadline: Deadline) -> socket.socket:
        def attempt() -> socket.socket:
            with ExitStack() as on_failure, self._address(API_SOCKET) as address:
                connection = on_failure.enter_context(socket.socket(socket.AF_UNIX))
                connection.settimeout(deadline.left())
                connection.connect(address)
                on_failure.pop_all()
            return connection

        return Retrying(
            retry=retry_if_exception_type((ConnectionError, FileNotFoundError)),
            stop=lambda _: self.exited() or deadline.passed,
            wait=_backoff,
            reraise=True,
        )(attempt)

    def exited(self) -> bool:
        if self._console.closed:
            return True
        poller = select.poll()
        poller.register(self._console, select.POLLHUP)
        return bool(poller.poll(0))

    def last_words(self) -> str:
        """Returns what the console says went wrong, fit for a message."""
        if self._console.closed:
            return ""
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
