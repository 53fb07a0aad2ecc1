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
from contextlib import ExitStack
from pathlib import Path

import tenacity

from goldcage_core.errors import HostError
from goldcage_workers.agent_link.channel import printable

PATH = "/usr/sbin:/usr/bin:/sbin:/bin"
MOUNT_OPTIONS = "nosuid,nodev,noinit_itable,nobarrier"

_CONTROL = "/dev/loop-control"
_GET_FREE, _CONFIGURE, _AUTOCLEAR = 0x4C82, 0x4C0A, 4
_LOOP_CONFIG = struct.Struct("=I56xI240x")  # The file's descriptor, and the flags.
_FORMAT = "-q -t ext4 -b 4096 -i 8192 -m 0 -O ^has_journal,^resize_inode"
_FORMAT += " -E nodiscard,lazy_itable_init"


class LoopDisk:
    """A scratch disk, attached and formatted until it is closed."""

    def __init__(self, folder: Path, size_mb: int) -> None:
        """Makes the disk, or raises `OSError`. It takes room in `folder` as it is written."""
        with ExitStack() as stack:
            self._file = stack.enter_context(tempfile.TemporaryFile(dir=folder))
            self._file.truncate(size_mb << 20)
            self.number, device = _attach(self._file.fileno())
            stack.callback(os.close, device)
            self.device = f"/dev/loop{self.number}"
            mkfs = ["mke2fs", *_FORMAT.split(), self.device]
            done = subprocess.run(
                mkfs, env={"PATH": PATH}, stdin=subprocess.DEVNULL, capture_output=True
            )
            if done.returncode:
                raise OSError(f"no scratch disk: {printable(done.stderr.strip()[:300])}")
            self._stack = stack.pop_all()

    @staticmethod
    def check() -> None:
        if not shutil.which("mke2fs", path=PATH):
            raise HostError("mke2fs is needed to limit disk space; install e2fsprogs")
        if not os.path.exists(_CONTROL):
            raise HostError("loop devices are needed to limit disk space; run `modprobe loop`")

    def host_bytes(self) -> int:
        return os.fstat(self._file.fileno()).st_blocks * 512

    def close(self) -> None:
        self._stack.close()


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
