"""The action's view of the files: the image under a throwaway layer, and private folders."""

import errno
import os
import stat

from . import linux
from .accounts import HOME
from .user import USER, WORK

SCRIPTS = "/run/action"
PYTHON_SCRIPT = f"{SCRIPTS}/__script__.py"
SPOOL = "/run/action.stdin"
SHARED_MEMORY = "/dev/shm"

READ_ONLY, LAYERED, WRITABLE = "read-only", "layered", "writable"
"""What becomes of the image: it stays as it is, the agent adds a layer, or the host has."""
HOSTS_HALVES = "/halves/upper", "/halves/lower"
"""Where a host that has added the layer shows it, and the image beneath it, read-only."""

_DEVICES = {
    "null": (1, 3),
    "zero": (1, 5),
    "full": (1, 7),
    "random": (1, 8),
    "urandom": (1, 9),
    "tty": (5, 0),
}
_DEVICE_LINKS = {
    "fd": "/proc/self/fd",
    "stdin": "/proc/self/fd/0",
    "stdout": "/proc/self/fd/1",
    "stderr": "/proc/self/fd/2",
    "ptmx": "pts/ptmx",
}
_PRIVATE = {
    WORK: (USER, 0o755),
    HOME: (USER, 0o755),
    "/tmp": (0, 0o1777),
    "/var/tmp": (0, 0o1777),
    "/run": (0, 0o755),
}
_HOSTS = b"127.0.0.1\tlocalhost sandbox\n::1\tlocalhost ip6-localhost ip6-loopback\n"
_UMASK = 0o022
_MAX_REMOVALS = 2000
_MAX_DEPTH = 32


class View:
    """The file tree that actions see. It is built under the scratch folder, to be init's root."""

    def __init__(self, image: str, scratch: str, system: str) -> None:
        self.root = f"{scratch}/root"
        self.writable = system != READ_ONLY
        self.disk = scratch
        self._image, self._system = image, system
        self._private = f"{scratch}/private"
        self._mounted: list[str] = []
        self._sources: dict[str, str] = {}
        self._covered: list[str] = []

        os.mkdir(self.root)
        if system == LAYERED:
            _mount_layered(image, scratch, self.root)
        else:
            linux.bind(image, self.root)
        # On the host's own kernel, /sys would describe the host.
        if _make_devices(f"{self.root}/dev"):
            linux.mount("sysfs", f"{self.root}/sys", "sysfs", linux.READ_ONLY | linux.NO_SUID)
        hosts = f"{self.root}/etc/hosts"
        if os.path.isfile(hosts) and not os.path.islink(hosts):
            self.cover("/etc/hosts", _HOSTS)
        self._has_var_tmp = os.path.isdir(f"{self.root}/var/tmp")
        os.mkdir(self._private)
        self._empty = os.statvfs(scratch)

    def cover(self, path: str, content: bytes) -> None:
        """Mounts `content` over one of the view's files, for the rest of the sandbox's life."""
        source = f"{self.disk}/{os.path.basename(path)}"
        with open(source, "wb", buffering=0) as file:
            file.write(content)
        linux.bind(source, self.root + path)
        self._covered.append(self.root + path)

    def stop_access_times(self) -> None:
        """Turns off access times, which would tell one action when another had read a file."""
        for folder in ("/dev", "/dev/pts"):
            linux.remount(self.root + folder, linux.NO_SUID | linux.NO_ACCESS_TIMES)
        # A user namespace may not change that flag on a disk that was mounted outside it.
        for path in self._covered:
            linux.remount(path, linux.NO_SUID | linux.NO_DEV | linux.READ_ONLY)

    def furnish(self, memory_mb: int, disk_mb: int) -> None:
        """Mounts new, empty folders where any user may write, as a layer is slower to write.

        A writable system keeps those of them in which its image has files.
        """
        if self._empty.f_blocks * self._empty.f_frsize > (2 * disk_mb + 64) << 20:
            raise OSError("the runtime did not limit the scratch space")
        for number, (path, (owner, mode)) in enumerate(_PRIVATE.items()):
            if path == "/var/tmp" and not self._has_var_tmp:
                continue
            if self.writable and os.listdir(self.root + path):
                continue
            source = self._sources[path] = f"{self._private}/{number}"
            os.mkdir(source, mode)
            if owner:
                os.chown(source, owner, owner)
            if mode & _UMASK:
                os.chmod(source, mode)
            linux.bind(source, self.root + path)
            self._mounted.append(self.root + path)
        os.makedirs(self.root + SCRIPTS, exist_ok=True)
        shared, options = self.root + SHARED_MEMORY, f"mode=1777,size={memory_mb << 20}"
        linux.mount("shm", shared, "tmpfs", linux.NO_SUID | linux.NO_DEV, options)
        self._mounted.append(shared)

    def has_own(self, folder: str) -> bool:
        """Says whether `furnish` mounted an empty folder here."""
        return self.root + folder in self._mounted

    def own_folders(self) -> list[str]:
        return [path.removeprefix(self.root) for path in self._mounted]

    def own_files(self) -> list[str]:
        """Gives the covered files that root may edit."""
        paths = (path.removeprefix(self.root) for path in self._covered)
        return [path for path in paths if self.writable and path.startswith("/etc/")]

    def halves(self) -> tuple[str, str] | None:
        """Gives the folders of a writable system's changes and of its image. Call it only once."""
        if self._system != LAYERED:
            return HOSTS_HALVES if self.writable else None
        os.mkdir(lower := f"{self.disk}/lower")
        linux.bind(self._image, lower)  # Without what is mounted on it, as the overlay has it.
        return f"{self.disk}/upper", lower

    def clear(self) -> None:
        """Removes all that an action wrote, or raises `OSError` if that is not certain."""
        if self.writable:
            raise OSError("a writable system serves one action")
        while self._mounted:
            linux.unmount(self._mounted.pop())
        try:  # Mostly that is all there is, and listing its two folders would cost far more.
            script = self._sources["/run"] + PYTHON_SCRIPT.removeprefix("/run")
            os.unlink(script)
            os.rmdir(os.path.dirname(script))
        except OSError:
            pass
        allowance = _MAX_REMOVALS
        while self._sources:
            allowance = _remove(self._sources.popitem()[1], allowance, _MAX_DEPTH)
        # A gofer lets go of removed files late, so a little may be missing.
        if os.statvfs(self.disk).f_bfree < self._empty.f_bfree * 0.99:
            raise OSError("a removed file is still open")


def _mount_layered(image: str, scratch: str, target: str) -> None:
    upper, work = f"{scratch}/upper", f"{scratch}/work"
    os.mkdir(upper)
    os.mkdir(work)
    options = f"lowerdir={image},upperdir={upper},workdir={work}"
    if os.path.exists("/sys/module/overlay"):  # Or a moved folder's files might not be in `upper`.
        options += ",redirect_dir=off"
    try:
        linux.mount("overlay", target, "overlay", linux.NO_SUID | linux.NO_DEV, options)
    except OSError as error:
        if error.errno == errno.ENODEV:
            raise OSError("the guest's kernel has no overlayfs; install one that has") from None
        raise


def _make_devices(folder: str) -> bool:
    """Fills /dev. Returns whether the kernel is the sandbox's own: only such a one allows mknod."""
    linux.mount("dev", folder, "tmpfs", linux.NO_SUID, "mode=755")
    own_kernel = True
    os.umask(0)
    for name, numbers in _DEVICES.items():
        try:
            os.mknod(f"{folder}/{name}", stat.S_IFCHR | 0o666, os.makedev(*numbers))
        except PermissionError:
            own_kernel = False
            os.mknod(f"{folder}/{name}")
            linux.bind(f"/dev/{name}", f"{folder}/{name}")
    os.umask(_UMASK)
    for name, target in _DEVICE_LINKS.items():
        os.symlink(target, f"{folder}/{name}")
    os.mkdir(f"{folder}/shm")
    os.mkdir(f"{folder}/pts")
    # The host's terminals are one pool for all.
    options = "ptmxmode=0666" if own_kernel else "ptmxmode=0666,max=64"
    linux.mount("devpts", f"{folder}/pts", "devpts", linux.NO_SUID, options)
    return own_kernel


def _remove(folder: str, allowance: int, depth: int) -> int:
    """Removes a tree and returns the allowance left.

    It gives up on a large tree, as a new sandbox is then cheaper.
    """
    try:
        os.rmdir(folder)  # Most are empty, and listing one takes five system calls.
        return allowance
    except OSError:
        pass
    with os.scandir(folder) as entries:
        for entry in entries:
            allowance -= 1
            if allowance < 0 or depth < 0:
                raise OSError("too much was left behind")
            if entry.is_dir(follow_symlinks=False):
                allowance = _remove(entry.path, allowance, depth - 1)
            else:
                os.unlink(entry.path)
    os.rmdir(folder)
    return allowance
