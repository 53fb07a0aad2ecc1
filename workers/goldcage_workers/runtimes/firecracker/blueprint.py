"""Everything that decides what a booted VM is, and so which template can stand in for it."""

import functools
import hashlib
import math
import os
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from goldcage_workers.agent_link import bundle
from goldcage_workers.agent_link.sandbox import Shape
from goldcage_workers.images.store import Image
from goldcage_workers.runtimes.firecracker import cpio
from goldcage_workers.runtimes.firecracker.disks import root_disk
from goldcage_workers.runtimes.firecracker.installation import Installation
from goldcage_workers.runtimes.firecracker.settings import FirecrackerSettings

IMAGE_VERSION = 1
"""Raise it with any change to a VM's sizes, its files' names, or how `boot/init.py` is woken."""
MAX_VCPUS = 32
MAX_DIFF_MB = 3072
"""A larger guest has its memory in two parts, of which Firecracker before 1.15 spoils a diff."""
VMM_MEMORY_MB = 64
"""What the cgroup allows beyond the guest's memory: the VMM, KVM's tables, and disk buffers."""
GUEST_OVERHEAD_MB = 96
"""For the guest's kernel and the agent. Page tables and their like take a share on top."""
# A panic reboots at once, and a reboot by keyboard controller ends the VMM.
KERNEL_ARGS = (
    "console=ttyS0 quiet reboot=k panic=-1 oops=panic i8042.noaux i8042.nomux i8042.nopnp "
    "i8042.dumbkbd swiotlb=noforce cryptomgr.notests transparent_hugepage=madvise"
)
_CPU_FACTS = ("vendor_id", "cpu family", "model", "model name", "stepping", "microcode", "flags")


@dataclass(frozen=True, kw_only=True)
class Blueprint:
    """The installation, disks and sizes that a VM is booted with."""

    installation: Path
    disks: Mapping[str, Path]
    """The agent runs from `base`, so that another `image` needs no interpreter."""
    vcpus: int
    memory_mb: int
    """The whole guest's."""
    disk_mb: int
    kernel_args: str
    disk_mb_per_second: int
    disk_ops_per_second: int
    start_timeout: float

    @classmethod
    def of(
        cls,
        shape: Shape,
        installation: Installation,
        disks: Mapping[str, Path],
        options: FirecrackerSettings,
    ) -> "Blueprint":
        return cls(
            installation=installation.folder,
            disks=disks,
            start_timeout=options.start_timeout,
            vcpus=min(math.ceil(shape.cpus), MAX_VCPUS),
            memory_mb=shape.memory_mb + GUEST_OVERHEAD_MB + shape.memory_mb // 32,
            disk_mb=shape.disk_mb,
            kernel_args=f"{KERNEL_ARGS} MEMORY_MB={shape.memory_mb} {options.kernel_args}",
            disk_mb_per_second=options.disk_mb_per_second,
            disk_ops_per_second=options.disk_ops_per_second,
        )

    @property
    def host_mb(self) -> int:
        return self.memory_mb + VMM_MEMORY_MB + self.memory_mb // 128

    @property
    def takes_diffs(self) -> bool:
        return self.memory_mb <= MAX_DIFF_MB

    @property
    def save_timeout(self) -> float:
        return self.start_timeout * max(1, self.memory_mb / 1024)

    @property
    def key(self) -> str:
        """The name of the template that can stand in for this VM.

        The paths hold their contents' digests, wherever GOLDCAGE_HOME is.
        """
        files = [path.parts[-2:] for path in (self.installation, *self.disks.values())]
        sizes = (self.vcpus, self.memory_mb, self.disk_mb)
        rates = (self.disk_mb_per_second, self.disk_ops_per_second)
        # A disk can be made again, byte for byte different, under the same name.
        made = [disk.stat().st_mtime_ns for disk in self.disks.values()]
        facts = (files, sizes, rates, self.kernel_args, made, _guest_digest(), host_identity())
        return hashlib.sha256(repr(facts).encode()).hexdigest()[:32]


def disks_of(image: Image, base: Image) -> dict[str, Path]:
    disks = {"base": root_disk(base), "image": root_disk(image)}
    return disks if disks["image"] != disks["base"] else {"base": disks["base"]}


@functools.cache
def guest_code() -> bytes:
    """Returns our part of the initramfs: the two init programs and the agent."""
    boot = Path(__file__).with_name("boot")
    files = {"init": (boot / "init.sh").read_bytes()}
    files["goldcage/init.py"] = (boot / "init.py").read_bytes()
    with tempfile.TemporaryDirectory() as folder:
        bundle.write(Path(folder))
        for path in Path(folder).rglob("*"):
            if path.is_file():
                files[f"goldcage/{path.relative_to(folder)}"] = path.read_bytes()
    return cpio.archive(files)


@functools.cache
def _guest_digest() -> str:
    """The agent, and this package: it holds the init programs and lays out the devices."""
    package = Path(__file__).parent
    sources = sorted([*package.rglob("*.py"), *package.rglob("*.sh")])
    own = hashlib.sha256(b"".join(path.read_bytes() for path in sources))
    return f"{bundle.digest()} {own.hexdigest()}"


@functools.cache
def host_identity() -> str:
    """Describes this host's processor and kernel.

    A template is good only for the processor and the host kernel that it was taken on.
    """
    return "\n".join([*_processor(), os.uname().release, os.uname().version])


@functools.cache
def compatibility(installation: Path) -> str:
    """Names what a snapshot's memory image needs of a host. It holds its own guest kernel.

    Unlike a template it cannot be made again, so it outlasts a patch of the host's kernel or
    microcode. Firecracker refuses it if that has taken away something that it used.
    """
    with (installation / "firecracker").open("rb") as file:
        vmm = hashlib.file_digest(file, "sha256").hexdigest()
    processor = [line for line in _processor() if not line.startswith("microcode")]
    kernel = ".".join(os.uname().release.split(".")[:2])
    cpu = hashlib.sha256(repr(processor).encode()).hexdigest()
    return f"firecracker-{IMAGE_VERSION} vmm-{vmm[:16]} linux-{kernel} cpu-{cpu[:16]}"


def _processor() -> list[str]:
    with open("/proc/cpuinfo") as file:
        first = file.read(16 << 10).partition("\n\n")[0].splitlines()
    return [line for line in first if line.partition(":")[0].strip() in _CPU_FACTS]
