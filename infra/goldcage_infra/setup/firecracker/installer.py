"""Gathers Firecracker, the jailer and a guest kernel, and installs them together."""

import re
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path

from goldcage_core.config.settings import Settings
from goldcage_core.errors import HostError
from goldcage_infra.setup.apt import private_apt
from goldcage_infra.setup.firecracker import release
from goldcage_infra.setup.firecracker.kernel import (
    GUEST_MODULES,
    KernelPackage,
    busybox_from,
    initramfs,
    vmlinux,
)
from goldcage_workers.images.store import ImageStore
from goldcage_workers.runtimes.firecracker import disks, host
from goldcage_workers.runtimes.firecracker.installation import Installation, state_folder

PACKAGES = (*disks.TOOLS.values(), "lz4")
KERNEL_PACKAGE = "linux-image-cloud-amd64"
MAX_KERNEL_BYTES = 1 << 30


def install(
    settings: Settings,
    *,
    source: str | None = None,
    sha256: str | None = None,
    kernel: Path | None = None,
    say: Callable[[str], None],
) -> None:
    """Installs what is given, and the defaults for the rest. A failure changes nothing."""
    host.require_x86()
    state = state_folder(settings.home)
    try:
        state.mkdir(parents=True, exist_ok=True, mode=0o700)
        with tempfile.TemporaryDirectory(dir=state) as folder:
            work = Path(folder)
            say("Getting Firecracker and the jailer")
            programs = release.fetch(source, sha256)
            version = release.version_of(programs, work)
            say("Getting the guest kernel")
            busybox, debian_kernel = download_packages(work, with_kernel=kernel is None)
            name, guest = guest_parts(kernel or debian_kernel, busybox, work)
            Installation.store(settings.home, programs | guest, version, name)
        say("Making a disk of each image")
        images = ImageStore(settings.home)
        for image in images.names("linux"):
            disks.root_disk(images.get(image))
    except OSError as error:
        mend = "run as root" if isinstance(error, PermissionError) else "mend that and run again"
        raise HostError(f"cannot install into {state}: {error.strerror}; {mend}") from None
    say(f"Installed Firecracker {version}, with {name} for guests")


def download_packages(folder: Path, *, with_kernel: bool = True) -> tuple[Path, Path]:
    """Downloads Debian's static busybox and newest cloud kernel.

    Neither is installed on the host.
    """
    with private_apt() as apt:
        busybox = apt.download("busybox-static", folder)
        if not with_kernel:
            return busybox, Path()
        try:
            pointer = apt.download(KERNEL_PACKAGE, folder)
        except HostError:
            raise HostError(
                f"cannot get {KERNEL_PACKAGE} from this host's package sources; "
                "give a guest kernel with --kernel"
            ) from None
        needs = subprocess.run(["dpkg-deb", "--field", pointer, "Depends"], capture_output=True)
        versioned = re.search(rb"linux-image-[\w.+~-]+", needs.stdout)
        return busybox, apt.download(versioned[0].decode(), folder) if versioned else pointer


def guest_parts(kernel: Path, busybox: Path, work: Path) -> tuple[str, dict[str, bytes]]:
    """Returns the kernel's name, and the files that a VM boots.

    A bare kernel has its drivers built in.
    """
    name, modules = kernel.name, {}
    if kernel.suffix.lower() == ".deb":
        package = KernelPackage(kernel, work / "kernel")
        name, kernel, modules = package.name, package.image, package.modules(GUEST_MODULES)
    if not kernel.is_file() or kernel.stat().st_size > MAX_KERNEL_BYTES:
        raise HostError(f"{kernel} is not a file under 1 GiB; --kernel takes a vmlinux or a .deb")
    drivers = initramfs(busybox_from(busybox, work / "busybox"), modules)
    return name, {"vmlinux": vmlinux(kernel.read_bytes()), "initramfs": drivers}
