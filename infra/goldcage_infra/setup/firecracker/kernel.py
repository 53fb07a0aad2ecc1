"""Makes a guest kernel, and an initramfs of its drivers, out of a Debian kernel package."""

import lzma
import re
import struct
import subprocess
import zlib
from collections.abc import Iterable
from pathlib import Path

from goldcage_core.errors import HostError
from goldcage_workers.runtimes.firecracker import cpio

GUEST_MODULES = (
    "virtio_mmio",
    "virtio_blk",
    "vmw_vsock_virtio_transport",
    "squashfs",
    "ext4",
    "overlay",
)
_ELF = b"\x7fELF"


def vmlinux(kernel: bytes) -> bytes:
    """Returns the uncompressed ELF kernel that Firecracker boots, from itself or from a bzImage."""
    if not kernel.startswith(_ELF):
        kernel = _decompress(_payload(kernel))
    if not kernel.startswith(_ELF):
        raise HostError("the kernel's payload is damaged; give a vmlinux with --kernel")
    return kernel


def _payload(image: bytes) -> bytes:
    """As Linux's x86 boot protocol lays it out."""
    if len(image) < 0x250 or image[0x202:0x206] != b"HdrS":
        raise HostError("that is no x86 Linux kernel; --kernel takes a vmlinux, bzImage or .deb")
    offset, length = struct.unpack_from("<II", image, 0x248)
    start = ((image[0x1F1] or 4) + 1) * 512 + offset
    return image[start : start + length]


def _decompress(payload: bytes) -> bytes:
    # Except after gzip, which ends so anyway, the kernel's build appends the full size.
    try:
        if payload.startswith(b"\x1f\x8b"):
            return zlib.decompress(payload, wbits=31)
        if payload.startswith(b"\xfd7zXZ"):
            return lzma.decompress(payload[:-4])
    except (zlib.error, lzma.LZMAError):
        return b""
    for magic, tool in ((b"\x02\x21\x4c\x18", "lz4"), (b"\x28\xb5\x2f\xfd", "zstd")):
        if payload.startswith(magic):
            try:
                done = subprocess.run([tool, "-dc"], input=payload[:-4], capture_output=True)
            except FileNotFoundError:
                raise HostError(f"unpacking the kernel needs {tool}; install it") from None
            return b"" if done.returncode else done.stdout
    raise HostError("the kernel is compressed in an unknown way; give a vmlinux with --kernel")


class KernelPackage:
    """A `linux-image` package, unpacked and never installed."""

    def __init__(self, package: Path, folder: Path) -> None:
        unpack(package, folder)
        images = sorted(folder.glob("boot/vmlinuz-*")) or sorted(folder.rglob("vmlinuz*"))
        if not images:
            raise HostError(f"{package.name} holds no kernel; give a versioned linux-image package")
        self.image = images[0]
        self.name = package.name.partition("_")[0]
        self._modules = {_module_name(path.name): path for path in folder.rglob("*.ko*")}
        self._built_in = {
            _module_name(Path(line).name)
            for listing in folder.rglob("modules.builtin")
            for line in listing.read_text().split()
        }

    def modules(self, names: Iterable[str]) -> dict[str, bytes]:
        """Returns the named modules and all that they need, in an order in which they load."""
        ordered: dict[str, bytes] = {}

        def add(name: str) -> None:
            if name in ordered or name in self._built_in:
                return
            path = self._modules.get(name)
            if path is None or path.suffix not in (".ko", ".xz"):
                raise HostError(f"{self.name} has no usable {name} module; use Debian's kernel")
            content = path.read_bytes()
            content = lzma.decompress(content) if path.suffix == ".xz" else content
            needs = re.search(rb"\0depends=([\w,-]*)\0", content)
            for needed in filter(None, needs[1].decode().split(",") if needs else ()):
                add(_module_name(needed))
            ordered[name] = content

        for name in names:
            add(name)
        return ordered


def _module_name(file: str) -> str:
    return file.partition(".")[0].replace("-", "_")


def busybox_from(package: Path, folder: Path) -> bytes:
    unpack(package, folder)
    return next(folder.rglob("bin/busybox")).read_bytes()


def initramfs(busybox: bytes, modules: dict[str, bytes]) -> bytes:
    """Builds all of the initramfs but `/init`, which loads `/modules/*` in order of name."""
    numbered = {f"modules/{n:02}-{name}.ko": modules[name] for n, name in enumerate(modules)}
    return cpio.archive({"bin/busybox": busybox} | numbered)


def unpack(package: Path, folder: Path) -> None:
    try:
        done = subprocess.run(["dpkg-deb", "--extract", package, folder], capture_output=True)
    except FileNotFoundError:
        raise HostError("unpacking a .deb needs dpkg-deb; set up on a Debian host") from None
    if done.returncode:
        raise HostError(f"cannot unpack {package}; is it a whole Debian package?")
