"""The jail that confines a module's process, should the module ever get past wasmtime."""

import os
import resource
from pathlib import Path

from goldcage_workers.guest import linux

ROOT = "root"
WORK = "/scratch/work"
FILES = "/files"
COMPILED = "/module.cwasm"

_NO_EXEC = 8
_NEW_MOUNTS = 0x20000
_ALL_PRIVATE = 0x4000 | 0x40000
_FIRST_USER = 0x7200_0000


class Jail:
    """A root folder with nothing of the host in it, seen only by this process and its forks."""

    def __init__(self, folder: Path, device: str, files: Path | None) -> None:
        self.root = folder / ROOT
        self.work = f"{self.root}{WORK}"
        # No two live agents share a process id, so no two modules share a user.
        self.user = _FIRST_USER + os.getpid()
        linux.unshare(_NEW_MOUNTS | linux.NEW_NET | linux.NEW_IPC)
        linux.mount("none", "/", flags=_ALL_PRIVATE)
        (self.root / "scratch").mkdir(parents=True)
        linux.mount(device, f"{self.root}/scratch", "ext4", linux.NO_SUID | linux.NO_DEV | _NO_EXEC)
        os.mkdir(self.work)
        self.read_only: dict[str, str] = {}
        if files and files.is_dir():
            (self.root / FILES[1:]).mkdir()
            linux.bind(str(files), f"{self.root}{FILES}")
            folders = sorted(each.name for each in files.iterdir() if each.is_dir())
            self.read_only = {f"/{name}": f"{FILES}/{name}" for name in folders}

    def hand_over_work(self) -> None:
        for folder, _, names in os.walk(self.work):
            for path in (folder, *(os.path.join(folder, name) for name in names)):
                os.chown(path, self.user, self.user)

    def lay(self, compiled: Path) -> None:
        """Puts compiled code in the jail.

        It is a link, so that the code stays if the cache lets it go meanwhile.
        """
        os.link(compiled, f"{self.root}{COMPILED}")

    def enter(self, max_file_bytes: int = resource.RLIM_INFINITY) -> None:
        os.chroot(self.root)
        os.chdir("/")
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (max_file_bytes, max_file_bytes))
        os.setgroups([])
        os.setgid(self.user)
        os.setuid(self.user)
        linux.forbid_new_privileges()
