"""Drives a jailed VMM: boots or restores a guest, takes its snapshot, and wakes it."""

import os
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from goldcage_workers.agent_link.sandbox import SandboxStartError
from goldcage_workers.runtimes.firecracker import disks
from goldcage_workers.runtimes.firecracker.api import Api, receive
from goldcage_workers.runtimes.firecracker.blueprint import Blueprint, guest_code
from goldcage_workers.runtimes.firecracker.boot import init
from goldcage_workers.runtimes.firecracker.jail import Jail
from goldcage_workers.runtimes.firecracker.snapshots import FILES

VSOCK = "vsock"
VMM_MEMORY_MB = 64
"""What the cgroup allows beyond the guest's memory: the VMM, KVM's tables, and disk buffers."""
VMM_THREADS = 8


def boot(jail: Jail, plan: Blueprint, deadline: float, *, for_snapshot: bool = False) -> None:
    """Starts the guest's kernel. The VM has its disks and a vsock, and no other device."""
    jail.share(plan.installation / "vmlinux", "vmlinux")
    drivers = (plan.installation / "initramfs").read_bytes()
    (jail.root / "initramfs").write_bytes(drivers + guest_code())
    jail.hand_over("initramfs")
    disks.make_scratch(jail.root / "scratch", plan.disk_mb)
    _launch(jail, plan, extra_mb=plan.memory_mb if for_snapshot else 0)
    with _api(jail, deadline) as api:
        api.put("/machine-config", vcpu_count=plan.vcpus, mem_size_mib=plan.memory_mb)
        api.put(
            "/boot-source",
            kernel_image_path="vmlinux",
            initrd_path="initramfs",
            boot_args=plan.kernel_args,
        )
        own_image = ["image"] if plan.image_disk != plan.base_disk else []
        for drive in ("base", "scratch", *own_image):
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


def await_guest(jail: Jail, deadline: float) -> socket.socket:
    """Returns the guest's connection, once it waits to be woken.

    It is open until the jail is destroyed.
    """
    while True:
        stream = jail.accept(deadline)
        try:
            _expect(stream, init.WAITING, deadline)
        except ConnectionError:
            # On a slow host the guest gives up on a connection and makes another.
            stream.close()
        else:
            return stream


def take_snapshot(jail: Jail, folder: Path, deadline: float) -> None:
    """Saves the VM into `folder`, and leaves it paused.

    Its disk is saved too, as its memory holds that disk's state.
    """
    with _api(jail, deadline) as api:
        api.patch("/vm", state="Paused")
        api.put("/snapshot/create", snapshot_path="state", mem_file_path="memory")
    for name in FILES:
        disks.copy_sparsely(jail.root / name, folder / name)


def restore(jail: Jail, plan: Blueprint, snapshot: Path, deadline: float) -> None:
    """Starts a VM from a snapshot.

    The memory file is mapped copy-on-write; only the scratch disk is copied.
    """
    jail.share(snapshot / "state", "state")
    jail.share(snapshot / "memory", "memory")
    disks.copy_sparsely(snapshot / "scratch", jail.root / "scratch")
    _launch(jail, plan)
    with _api(jail, deadline) as api:
        api.put(
            "/snapshot/load",
            snapshot_path="state",
            mem_backend={"backend_type": "File", "backend_path": "memory"},
            resume_vm=True,
        )


def wake(jail: Jail, deadline: float) -> socket.socket:
    """Gives the guest the time and a seed of its own, and returns the stream to its agent."""
    stream = await_guest(jail, deadline)
    stream.sendall(init.WAKE.pack(time.time_ns(), os.urandom(64)))
    _expect(stream, init.AWAKE, deadline)
    return stream


def _launch(jail: Jail, plan: Blueprint, extra_mb: int = 0) -> None:
    jail.share(plan.base_disk, "base")
    jail.share(plan.image_disk, "image")
    jail.hand_over("scratch")
    jail.listen(f"{VSOCK}_{init.PORT}")
    host_mb = plan.memory_mb + VMM_MEMORY_MB + plan.memory_mb // 128 + extra_mb
    jail.enclosure.cgroup.limit(memory_bytes=host_mb << 20, pids=plan.vcpus + VMM_THREADS)
    jail.launch(plan.installation, largest_file=max(plan.disk_mb, extra_mb) << 20)


@contextmanager
def _api(jail: Jail, deadline: float) -> Iterator[Api]:
    with jail.connect(deadline) as connection:
        yield Api(connection, deadline)


def _expect(stream: socket.socket, word: bytes, deadline: float) -> None:
    if receive(stream, 1, deadline) != word:
        raise SandboxStartError("the guest gave a malformed answer while it was being woken")
