"""Jail bases: the part of a sandbox that is slow to make, which is two users, a disk and mounts.

Each serves one sandbox at a time. It has no process and no name on the host: descriptors keep
its namespaces, so it goes when the worker does.
"""

import os
import shutil
import subprocess
import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

from goldcage_workers.agent_link.channel import printable
from goldcage_workers.guest.user import USER
from goldcage_workers.runtimes.host.loop_disk import MOUNT_OPTIONS, PATH, LoopDisk

TOOLS = ("mount", "nsenter", "setpriv", "unshare")
# Where things are for a process in the jail base.
IMAGE, BASE, AGENT, DEVICES = "/run/image", "/run/base", "/run/agent", "/run/dev"
_DISK, _FOLDER = "/run/disk", "sandbox"
SCRATCH = f"{_DISK}/{_FOLDER}"

_MAX_IDLE = 32
_MAX_FILES_TO_CLEAR = 200
_MAX_HOST_BYTES = 16 << 20

# An overlay gives each jail base inodes of its own, so that a lock or a watch on one of the image's
# files says nothing to another sandbox. The kernel also counts what a user namespace uses
# against the user who made it, so that must not be root.
_BUILD = f"""
set -e
umask 022
mount -nt tmpfs -o nosuid,mode=755 jail-base "$stage"
cd "$stage"
mkdir image base agent dev disk empty
ln -s "$image" image.files
ln -s "$base" base.files
for name in image base; do
    mount -nt overlay -o ro,nosuid,nodev,lowerdir=$name.files:empty $name $name
done
cp -r "$agent"/. agent/
chmod -R a+rX agent
cp -a /dev/null /dev/zero /dev/full /dev/random /dev/urandom /dev/tty dev/
mount -nt ext4 -o {MOUNT_OPTIONS} "$device" disk
mount -n --move "$stage" /run
exec setpriv --reuid=$uid --regid=$uid --clear-groups \\
    --inh-caps=+sys_admin --ambient-caps=+sys_admin unshare --user --keep-caps \\
    sh -c 'echo 0 >/proc/sys/user/max_user_namespaces && echo ready && exec cat'
"""


@dataclass(frozen=True, kw_only=True)
class Plan:
    """What a jail base is made from. Jail bases of equal plans are interchangeable."""

    image: Path
    base: Path
    agent: Path
    disk_mb: int
    inodes: tuple[int, int]
    """Of the two images, as one may be removed and built again at the same path."""


class JailBase:
    """The host users, disk and mounts that one supervisor's jails are built on."""

    def __init__(self, plan: Plan, folder: Path, first_uid: int) -> None:
        self.plan = plan
        with ExitStack() as stack:
            self._stack = stack
            self.disk = LoopDisk(folder, plan.disk_mb)
            self._stack.callback(self.disk.close)
            # No other jail base on the host has this loop device, whichever worker made it, and
            # the device is not free again until the last process here is gone.
            self._uid = first_uid + 2 * self.disk.number
            self._build(folder)
            self._empty = self.room()
            self._make_scratch()
            self._stack = stack.pop_all()

    def enter(self) -> list[str]:
        """Returns the start of a command that runs as this base's root, nobody on the host."""
        held = f"/proc/{os.getpid()}/fd"
        return ["nsenter", f"--mount={held}/{self._mounts}", f"--user={held}/{self._users}"]

    def clear(self) -> bool:
        """Empties the disk, and returns whether it is as good as new.

        Call it when no process is left.
        """
        if self._empty[1] - self.room()[1] > _MAX_FILES_TO_CLEAR or self.disk.damaged():
            return False
        shutil.rmtree(_FOLDER, dir_fd=self._root)
        if self.room() != self._empty:
            return False
        self._make_scratch()
        return self.refresh()

    def room(self) -> tuple[int, int]:
        """Returns the disk's free blocks and inodes."""
        now = os.statvfs(self._root)
        return now.f_bfree, now.f_ffree

    def refresh(self) -> bool:
        """Resets the devices' times, and returns whether the disk still takes little of the host's.

        Call it between sandboxes.
        """
        # Whoever may write to a device may set its times, for the next sandbox to read.
        for name in os.listdir(self._devices):
            os.utime(name, (0, 0), dir_fd=self._devices)
        return self.disk.host_bytes() <= _MAX_HOST_BYTES

    def close(self) -> None:
        self._stack.close()

    def _build(self, folder: Path) -> None:
        (folder / "stage").mkdir(exist_ok=True)
        variables = {
            "PATH": PATH,
            "stage": folder / "stage",
            "image": self.plan.image,
            "base": self.plan.base,
            "agent": self.plan.agent,
            "device": self.disk.device,
            "uid": self._uid,
        }
        with subprocess.Popen(
            ["unshare", "--mount", "--propagation=slave", "sh", "-c", _BUILD],
            env={name: str(value) for name, value in variables.items()},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        ) as builder:
            assert builder.stdout is not None
            if (said := builder.stdout.readline()) != b"ready\n":
                raise OSError(printable(said.strip()[:300]) or "its namespaces could not be made")
            process = Path(f"/proc/{builder.pid}")
            for table in ("uid_map", "gid_map"):
                (process / table).write_text(f"0 {self._uid} 1\n{USER} {self._uid + 1} 1\n")
            self._users = self._keep(f"{process}/ns/user")
            self._mounts = self._keep(f"{process}/ns/mnt")
            self._root = self._keep(f"{process}/root{_DISK}")
            self._devices = self._keep(f"{process}/root{DEVICES}")

    def _keep(self, path: str) -> int:
        fd = os.open(path, os.O_RDONLY)
        self._stack.callback(os.close, fd)
        return fd

    def _make_scratch(self) -> None:
        os.mkdir(_FOLDER, 0o700, dir_fd=self._root)
        os.chown(_FOLDER, self._uid, self._uid, dir_fd=self._root)


class JailBases:
    """Lends jail bases, and keeps the last few that came back clean. Safe for many threads."""

    def __init__(self, make: Callable[[Plan], JailBase]) -> None:
        self._make = make
        self._lock = threading.Lock()
        self._idle: list[JailBase] = []
        self._lent: set[JailBase] = set()

    def take(self, plan: Plan) -> JailBase:
        with self._lock:
            jail_base = next((each for each in reversed(self._idle) if each.plan == plan), None)
            if jail_base:
                self._idle.remove(jail_base)
        if jail_base and jail_base.disk.damaged():
            jail_base.close()
            return self.take(plan)
        jail_base = jail_base or self._make(plan)
        with self._lock:
            self._lent.add(jail_base)
        return jail_base

    def give_back(self, jail_base: JailBase) -> None:
        """Takes back a jail base, and keeps it if it can be cleared.

        Call it when no process of its sandbox is left.
        """
        if not self._recall(jail_base):
            return
        spare = [jail_base]
        with suppress(OSError):
            if jail_base.clear():
                with self._lock:
                    self._idle.append(jail_base)
                    spare, self._idle = self._idle[:-_MAX_IDLE], self._idle[-_MAX_IDLE:]
        for jail_base in spare:
            jail_base.close()

    def discard(self, jail_base: JailBase) -> None:
        if self._recall(jail_base):
            jail_base.close()

    def drop_stale(self) -> None:
        """Closes the idle jail bases of deleted images, whose mounts keep the files on disk."""
        with self._lock:
            stale = [each for each in self._idle if not each.plan.image.exists()]
            self._idle = [each for each in self._idle if each not in stale]
        for jail_base in stale:
            jail_base.close()

    def close(self) -> None:
        with self._lock:
            jail_bases, self._idle, self._lent = [*self._idle, *self._lent], [], set()
        for jail_base in jail_bases:
            jail_base.close()

    def _recall(self, jail_base: JailBase) -> bool:
        """False if `close` has had it."""
        with self._lock:
            lent = jail_base in self._lent
            self._lent.discard(jail_base)
            return lent
