"""An empty ext4 file system of a fixed size, on a loop device over a file that has no name.

The kernel takes both away with the last mount or descriptor, so a crash leaves nothing.
"""

import errno
import fcntl
import os
import shutil
import struct
import subprocess
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

import tenacity

from goldcage_core.errors import HostError
from goldcage_workers.agent_link.channel import printable
from goldcage_workers.runtimes.host import detached_mount
from goldcage_workers.runtimes.host.scratch import Scratch

PATH = "/usr/sbin:/usr/bin:/sbin:/bin"
_EXT4_OPTIONS = ("noinit_itable", "nobarrier")
MOUNT_OPTIONS = ",".join(("nosuid", "nodev", *_EXT4_OPTIONS))

_CONTROL = "/dev/loop-control"
_GET_FREE, _CONFIGURE, _AUTOCLEAR = 0x4C82, 0x4C0A, 4
_LOOP_CONFIG = struct.Struct("=I56xI240x")  # The file's descriptor, and the flags.
_FORMAT = "-q -t ext4 -b 4096 -i 8192 -m 0 -O ^has_journal,^resize_inode"
_FORMAT += " -E nodiscard,lazy_itable_init"
_SHUT_DOWN, _WITHOUT_WRITING = 0x8004587D, struct.pack("I", 2)
_MOST_TO_WRITE_OUT = 4 << 20


class LoopDisk(Scratch):
    """A scratch disk, attached, formatted and mounted until it is closed."""

    def __init__(self, folder: Path, size_mb: int) -> None:
        """Makes the disk, or raises `OSError`. It takes room in `folder` as it is written."""
        with ExitStack() as stack:
            self._file = stack.enter_context(tempfile.TemporaryFile(dir=folder))
            self._file.truncate(size_mb << 20)
            super().__init__(self._file.fileno())
            self.number, self._device = _attach(self._file.fileno())
            stack.callback(os.close, self._device)
            self.device = f"/dev/loop{self.number}"
            mkfs = ["mke2fs", *_FORMAT.split(), self.device]
            done = subprocess.run(
                mkfs, env={"PATH": PATH}, stdin=subprocess.DEVNULL, capture_output=True
            )
            if done.returncode:
                raise OSError(f"no scratch disk: {printable(done.stderr.strip()[:300])}")
            self.root = detached_mount.mount(self.device, _EXT4_OPTIONS)
            stack.callback(os.close, self.root)
            self._empty_blocks = os.statvfs(self.root).f_bfree
            self._complaints, self._damaged = 0, False
            stack.callback(self._drop_unwritten)
            self._stack = stack.pop_all()

    @staticmethod
    def check() -> None:
        if not shutil.which("mke2fs", path=PATH):
            raise HostError("mke2fs is needed to limit disk space; install e2fsprogs")
        if not os.path.exists(_CONTROL):
            raise HostError("loop devices are needed to limit disk space; run `modprobe loop`")

    def written_bytes(self) -> int:
        now = os.statvfs(self.root)
        return max((self._empty_blocks - now.f_bfree) * now.f_frsize, self.host_bytes())

    def damaged(self) -> bool:
        # The file system's own records go through the device's cache, and files' data does not.
        self._damaged = self._damaged or not detached_mount.wrote_back(self._device)
        # A sync is slow, so it waits for a complaint. That is no proof, as an action can earn one.
        complaints = self._count_complaints()
        if not self._damaged and (complaints is None or complaints != self._complaints):
            self._complaints = complaints or 0
            self._damaged = not detached_mount.syncs(self.root)
        return self._damaged

    def close(self) -> None:
        self._stack.close()

    def _count_complaints(self) -> int | None:
        """Returns how many warnings and errors ext4 has had here. Linux counts them from 5.9."""
        total = 0
        for name in ("warning_count", "errors_count"):
            try:
                with open(f"/sys/fs/ext4/loop{self.number}/{name}", "rb", buffering=0) as file:
                    total += int(file.read(32))
            except FileNotFoundError:
                return None
        return total

    def _drop_unwritten(self) -> None:
        """Unmounting would write out what is still cached, for which the host may have no room."""
        with suppress(OSError):
            if self.written_bytes() - self.host_bytes() > _MOST_TO_WRITE_OUT:
                fcntl.ioctl(self.root, _SHUT_DOWN, _WITHOUT_WRITING)


@tenacity.retry(
    # Another process may take the same free device first.
    retry=tenacity.retry_if_exception(lambda error: getattr(error, "errno", 0) == errno.EBUSY),
    stop=tenacity.stop_after_attempt(100),
    wait=tenacity.wait_random(0, 0.01),
    reraise=True,
)
def _attach(file: int) -> tuple[int, int]:
    with open(_CONTROL, "rb", buffering=0) as control:
        number = fcntl.ioctl(control, _GET_FREE)
    with open(f"/dev/loop{number}", "r+b", buffering=0) as device:
        fcntl.ioctl(device, _CONFIGURE, _LOOP_CONFIG.pack(file, _AUTOCLEAR))
        return number, os.dup(device.fileno())
