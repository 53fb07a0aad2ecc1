"""A worker's home on a small file system of its own, which a test may fill."""

import os
import subprocess
from contextlib import contextmanager, suppress

from goldcage_core.config.settings import Settings


class SmallDisk:
    def __init__(self, home):
        self.home = home

    def free_mb(self):
        disk = os.statvfs(self.home)
        return disk.f_bavail * disk.f_frsize >> 20

    @contextmanager
    def full(self):
        """Fills it as something other than a sandbox would, and then frees it again."""
        filler = self.home / "filler"
        with filler.open("wb", buffering=0) as file:
            for size in (64 << 20, 1 << 20, 4096):
                with suppress(OSError):
                    while True:
                        os.posix_fallocate(file.fileno(), os.fstat(file.fileno()).st_size, size)
        try:
            yield
        finally:
            filler.unlink()


@contextmanager
def small_disk(folder, size_mb=400):
    home, image = folder / "small", folder / "small.ext4"
    home.mkdir()
    with image.open("wb") as file:
        file.truncate(size_mb << 20)
    subprocess.run(["mke2fs", "-qt", "ext4", "-m0", "-O^has_journal", image], check=True)
    subprocess.run(["mount", "-o", "loop,nobarrier,noinit_itable", image, home], check=True)
    try:
        image.unlink()
        for shared in ("bin", "images"):
            (home / shared).symlink_to(Settings.load().home / shared)
        yield SmallDisk(home)
    finally:
        # Another test's sandbox may have copied the mount, and then keeps it for its short life.
        subprocess.run(["umount", "--lazy", home], check=True)
