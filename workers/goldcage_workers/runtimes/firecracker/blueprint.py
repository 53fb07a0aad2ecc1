"""Everything that decides what a booted VM is, and so which snapshot can stand in for it."""

import functools
import hashlib
import math
import os
import tempfile
from dataclasses import astuple, dataclass
from pathlib import Path

from goldcage_workers.agent_link import bundle
from goldcage_workers.agent_link.sandbox import Shape
from goldcage_workers.images.store import Image
from goldcage_workers.runtimes.firecracker import cpio
from goldcage_workers.runtimes.firecracker.disks import root_disk
from goldcage_workers.runtimes.firecracker.installation import Installation
from goldcage_workers.runtimes.firecracker.settings import FirecrackerSettings

MAX_VCPUS = 32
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
    base_disk: Path
    """The agent runs from this, so that the action's image needs no interpreter."""
    image_disk: Path
    vcpus: int
    memory_mb: int
    """The whole guest's."""
    disk_mb: int
    kernel_args: str
    disk_mb_per_second: int
    disk_ops_per_second: int

    @classmethod
    def of(
        cls, shape: Shape, installation: Installation, base: Image, options: FirecrackerSettings
    ) -> "Blueprint":
        return cls(
            installation=installation.folder,
            base_disk=root_disk(base),
            image_disk=root_disk(shape.image),
            vcpus=min(math.ceil(shape.cpus), MAX_VCPUS),
            memory_mb=shape.memory_mb + GUEST_OVERHEAD_MB + shape.memory_mb // 32,
            disk_mb=shape.disk_mb,
            kernel_args=f"{KERNEL_ARGS} MEMORY_MB={shape.memory_mb} {options.kernel_args}",
            disk_mb_per_second=options.disk_mb_per_second,
            disk_ops_per_second=options.disk_ops_per_second,
        )

    @property
    def key(self) -> str:
        """The name of the snapshot that can stand in for this VM.

        The paths hold their contents' digests, wherever GOLDCAGE_HOME is.
        """
        fields = [f.parts[-2:] if isinstance(f, Path) else f for f in astuple(self)]
        # A disk can be made again, byte for byte different, under the same name.
        made = [disk.stat().st_mtime_ns for disk in (self.base_disk, self.image_disk)]
        facts = (fields, made, _guest_digest(), host_identity())
        return hashlib.sha256(repr(facts).encode()).hexdigest()[:32]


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

    A snapshot is good only for the processor and the host kernel that it was taken on.
    """
    with open("/proc/cpuinfo") as file:
        first = file.read(16 << 10).partition("\n\n")[0].splitlines()
    facts = [line for line in first if line.partition(":")[0].strip() in _CPU_FACTS]
    return "\n".join([*facts, os.uname().release, os.uname().version])
