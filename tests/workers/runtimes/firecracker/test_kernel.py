"""An operator's own kernel. Debian's is installed in test_release.py and booted in vm/."""

import gzip
import lzma
import struct
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from goldcage_core.errors import HostError
from goldcage_infra.setup.firecracker import installer, kernel
from tests.tiers import scaled

ELF = b"\x7fELF" + bytes(range(256)) * 8
SIZE = struct.pack("<I", len(ELF))


def bz_image(payload):
    header = bytearray(3 * 512 + 16)
    header[0x1F1] = 2
    header[0x202:0x206] = b"HdrS"
    struct.pack_into("<II", header, 0x248, 16, len(payload))
    return bytes(header) + payload + b"the decompressor"


def deb(folder, files):
    control = b"Package: test\nVersion: 1\nArchitecture: all\nMaintainer: none\nDescription: none\n"
    for name, content in (files | {"DEBIAN/control": control}).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    (folder / "DEBIAN").chmod(0o755)
    subprocess.run(["dpkg-deb", "--build", folder], check=True, capture_output=True)
    return folder.with_suffix(".deb")


@pytest.mark.parametrize("payload", [gzip.compress(ELF), lzma.compress(ELF) + SIZE], ids=range(2))
def test_a_bzimage_gives_its_vmlinux(payload):
    assert kernel.vmlinux(bz_image(payload)) == ELF


@settings(max_examples=scaled(50))
@given(st.sampled_from([b"\x1f\x8b", b"\xfd7zXZ", b"\x02\x21\x4c\x18", b""]), st.binary())
def test_anything_else_is_refused(magic, rest):
    for content in (bz_image(magic + b"\xff" + rest), b"text" + rest):
        with pytest.raises(HostError, match="--kernel"):
            kernel.vmlinux(content)


def test_modules_come_after_what_they_need(tmp_path):
    files = {
        "boot/vmlinuz-1": ELF,
        "lib/modules/1/modules.builtin": b"kernel/fs/ext4.ko\n",
        "lib/modules/1/disk.ko.xz": lzma.compress(b"\0depends=bus-core,ring\0"),
        "lib/modules/1/bus-core.ko": b"\0depends=ring\0",
        "lib/modules/1/ring.ko": b"\0depends=\0",
    }
    package = kernel.KernelPackage(deb(tmp_path / "linux", files), tmp_path / "unpacked")
    assert list(package.modules(["ext4", "disk"])) == ["ring", "bus_core", "disk"]
    with pytest.raises(HostError, match="no usable vsock module"):
        package.modules(["vsock"])


def test_a_bare_kernel_is_taken_as_it_is(tmp_path):
    (tmp_path / "mine").write_bytes(ELF)
    busybox = deb(tmp_path / "shell", {"bin/busybox": b"a shell"})
    name, parts = installer.guest_parts(tmp_path / "mine", busybox, tmp_path)
    assert (name, parts["vmlinux"]) == ("mine", ELF)
    assert b"a shell" in parts["initramfs"]
    for wrong, complaint in (("absent", "not a file"), ("shell.deb", "holds no kernel")):
        with pytest.raises(HostError, match=complaint):
            installer.guest_parts(tmp_path / wrong, busybox, tmp_path)
