"""Drives a jailed VMM: boots a guest or loads its memory image, and wakes it."""

import hmac
import os
import socket
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Literal

from goldcage_workers.agent_link.sandbox import SandboxStartError
from goldcage_workers.runtimes.firecracker import disks
from goldcage_workers.runtimes.firecracker.api import Deadline, receive
from goldcage_workers.runtimes.firecracker.blueprint import Blueprint, guest_code
from goldcage_workers.runtimes.firecracker.boot import init
from goldcage_workers.runtimes.firecracker.jail import VSOCK, Jail

Origin = Literal["boot", "template", "snapshot"]
VMM_THREADS = 8


def boot(jail: Jail, plan: Blueprint, deadline: Deadline, *, for_template: bool = False) -> None:
    """Starts the guest's kernel. The VM has its disks and a vsock, and no other device."""
    jail.share(plan.installation / "vmlinux", "vmlinux")
    drivers = (plan.installation / "initramfs").read_bytes()
    (jail.root / "initramfs").write_bytes(drivers + guest_code())
    jail.hand_over("initramfs")
    disks.make_scratch(jail.root / "scratch", plan.disk_mb)
    _launch(jail, plan, deadline, extra_mb=plan.memory_mb if for_template else 0)
    api = jail.api(deadline)
    api.put("/machine-config", vcpu_count=plan.vcpus, mem_size_mib=plan.memory_mb)
    api.put(
        "/boot-source",
        kernel_image_path="vmlinux",
        initrd_path="initramfs",
        boot_args=plan.kernel_args,
    )
    base, *own_image = plan.disks
    for drive in (base, "scratch", *own_image):
        api.put(
            f"/drives/{drive}",
            drive_id=drive,
            path_on_host=drive,
            is_root_device=False,
            is_read_only=drive != "scratch",
            rate_limiter={
                "bandwidth": {"size": plan.disk_mb_per_second << 20, "refill_time": 1000},
                "ops": {"size": plan.disk_ops_per_second, "refill_time": 1000},
            },
        )
    api.put("/vsock", guest_cid=3, uds_path=VSOCK)
    api.put("/actions", action_type="InstanceStart")


def restore(jail: Jail, plan: Blueprint, folder: Path, deadline: Deadline) -> None:
    """Starts a VM from the memory image of a template or a snapshot.

    The memory file is mapped copy-on-write; only the scratch disk is copied.
    """
    for name, megabytes in ("memory", plan.memory_mb), ("scratch", plan.disk_mb):
        if (folder / name).stat().st_size != megabytes << 20:
            raise SandboxStartError(f"its {name} file is not of a VM with these limits")
    jail.share(folder / "state", "state")
    jail.share(folder / "memory", "memory")
    disks.copy_sparsely(folder / "scratch", jail.root / "scratch")
    _launch(jail, plan, deadline)
    api = jail.api(deadline)
    # Firecracker 1.13 renamed it.
    tracking = "enable_diff_snapshots" if api.is_release("1.12") else "track_dirty_pages"
    api.put(
        "/snapshot/load",
        snapshot_path="state",
        mem_backend={"backend_type": "File", "backend_path": "memory"},
        resume_vm=True,
        **{tracking: plan.takes_diffs},
    )


def await_guest(jail: Jail, deadline: Deadline, password: bytes | None = None) -> socket.socket:
    """Returns the guest's connection, once it waits to be woken.

    It needs the `password` only if actions are running, which could dial in its place.
    """
    while True:
        # On a slow host the guest gives up on a connection and makes another.
        with ExitStack() as unwanted:
            stream = unwanted.enter_context(jail.accept(deadline))
            with suppress(ConnectionError):
                said = _read(stream, len(init.WAITING) + init.PASSWORD_BYTES, deadline)
                wanted = init.WAITING + (password or said[len(init.WAITING) :])
                if hmac.compare_digest(said, wanted):
                    unwanted.pop_all()
                    return stream


def wake(jail: Jail, deadline: Deadline) -> socket.socket:
    """Gives the guest the time and a seed of its own, and returns the stream to its agent."""
    with ExitStack() as on_failure:
        stream = on_failure.enter_context(await_guest(jail, deadline))
        jail.password = os.urandom(init.PASSWORD_BYTES)
        stream.sendall(init.WAKE.pack(time.time_ns(), os.urandom(64), jail.password))
        if _read(stream, len(init.AWAKE), deadline) != init.AWAKE:
            raise SandboxStartError("the guest gave a malformed answer while it was being woken")
        on_failure.pop_all()
    return stream


def _launch(jail: Jail, plan: Blueprint, deadline: Deadline, extra_mb: int = 0) -> None:
    for name, path in plan.disks.items():
        jail.share(path, name)
    jail.hand_over("scratch")
    jail.listen()
    host_mb = plan.host_mb + extra_mb
    jail.enclosure.cgroup.limit(memory_bytes=host_mb << 20, pids=plan.vcpus + VMM_THREADS)
    jail.launch(plan.installation, largest_file=max(plan.disk_mb, plan.memory_mb) << 20)
    jail.take_over(deadline)


def _read(stream: socket.socket, size: int, deadline: Deadline) -> bytes:
    data = b""
    while len(data) < size:
        data += receive(stream, size - len(data), deadline)
    return data
