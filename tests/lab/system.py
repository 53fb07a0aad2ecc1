"""Builds the lab's kernel, initramfs and disk, and keeps them until what they hold changes.

The disk is the base image, plus this interpreter, its packages and a few of the host's programs
at their own paths, plus a prepared GOLDCAGE_HOME. The checkout is not on it.
"""

import hashlib
import importlib.metadata
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

from goldcage_core.config.settings import DEFAULT_HOME
from goldcage_core.errors import HostError
from goldcage_infra.setup.firecracker import installer, kernel
from goldcage_workers.images.packed import agent_disk, base_disk
from goldcage_workers.images.store import ImageStore
from goldcage_workers.runtimes.firecracker import cpio, disks, installation
from tests.lab import parts
from tests.workers.images import built

HERE = Path(__file__).parent
MODULES = ("kvm_amd", "virtio_pci", "virtio_blk", "virtio_console")
PROGRAMS = ("redis-server", "mke2fs", "mksquashfs")
LEFT_OUT_OF_STDLIB = ("site-packages", "test", "idlelib", "config-3*", "*.opt-?.pyc")


def build(cache, home, say, *, for_tests):
    """The folder that holds `vmlinuz`, `initramfs` and `disk`."""
    image = ImageStore(home).get("base")
    images = [image, *(built.for_lab() if for_tests else ())]
    # Packing an image under emulation would take minutes.
    packed = [*map(disks.root_disk, images), base_disk(image), agent_disk(image)]
    prefix = "tests-" if for_tests else "plain-"
    busybox, kernel_package = parts.debian_packages(cache)
    version, programs = parts.firecracker(cache)
    tools = [_find(name) for name in PROGRAMS]
    runsc = Path(shutil.which("runsc", path=f"{home}/bin:{disks.PATH}") or _find("runsc"))
    recipe = [__file__, HERE / "init.sh", kernel.__file__, installer.__file__]
    recipe += [cpio.__file__, installation.__file__]
    inputs = [
        ([each.name for each in images], packed, kernel_package.name, sys.prefix, sys.version),
        sorted((each.name, each.version) for each in importlib.metadata.distributions()),
        [path.read_bytes() for path in Path(sysconfig.get_path("purelib")).glob("*.pth")],
        [(path, path.stat().st_size) for path in (*tools, runsc)],
        [hashlib.sha256(content).digest() for content in programs.values()],
        [Path(path).read_bytes() for path in recipe],
    ]
    folder = cache / f"{prefix}{hashlib.sha256(repr(inputs).encode()).hexdigest()[:16]}"
    if folder.exists():
        return folder

    say("Building the lab; later runs reuse it")
    for old in cache.glob(f"{prefix}*"):
        shutil.rmtree(old)
    with tempfile.TemporaryDirectory(dir=cache, prefix=prefix) as temporary:
        work = Path(temporary)
        root, ready = work / "root", work / "ready"
        ready.mkdir()
        subprocess.run(["cp", "--archive", image.rootfs, root], check=True)
        _add_python(root)
        for tool in tools:
            _add_program(root, tool)

        lab_home = _inside(root, DEFAULT_HOME)
        for each in images:
            built.adopt(lab_home, each)
        (lab_home / "bin").mkdir()
        shutil.copy(runsc, lab_home / "bin/runsc")
        _add_libraries(root, [runsc])
        name, guest = installer.guest_parts(kernel_package, busybox, work)
        installation.Installation.store(lab_home, programs | guest, version, name)
        mke2fs = [_find("mke2fs"), "-qt", "ext4", "-O", "^has_journal", "-d", root]
        subprocess.run([*mke2fs, ready / "disk", "24G"], check=True, stdout=subprocess.DEVNULL)

        package = kernel.KernelPackage(kernel_package, work / "kernel")
        shutil.copy(package.image, ready / "vmlinuz")
        shell = kernel.busybox_from(busybox, work / "busybox")
        init = cpio.archive({"init": (HERE / "init.sh").read_bytes()})
        (ready / "initramfs").write_bytes(kernel.initramfs(shell, package.modules(MODULES)) + init)
        ready.rename(folder)
    return folder


def _find(program):
    found = shutil.which(program, path=f"{os.environ.get('PATH', '')}:{disks.PATH}")
    if not found:
        raise HostError(f"the lab needs {program}; `make test-firecracker` installs it")
    return Path(found)


def _inside(root, path):
    """Where `path` goes. Its folder is resolved, since /lib and /bin are links."""
    target = root / (path.parent.resolve() / path.name).relative_to("/")
    target.parent.mkdir(parents=True, exist_ok=True)
    return target


def _add_python(root):
    """Works alike for Debian's interpreter, which the image has too, and for any other."""
    interpreter = Path(sys.executable)
    # The image's copy may be of another patch level than the library that is laid over it.
    _replace(interpreter.resolve(), _inside(root, interpreter.resolve()))
    _add_program(root, interpreter)
    for pattern in ("pyvenv.cfg", "bin/python*", "bin/goldcage"):
        for path in Path(sys.prefix).glob(pattern):
            _add_file(root, path)
    for name, left_out in (("stdlib", LEFT_OUT_OF_STDLIB), ("purelib", ())):
        folder = Path(sysconfig.get_path(name))
        shutil.copytree(
            folder,
            _inside(root, folder),
            ignore=shutil.ignore_patterns(*left_out),
            ignore_dangling_symlinks=True,
            dirs_exist_ok=True,
            copy_function=_replace,
        )
        _add_libraries(root, _inside(root, folder).rglob("*.so"))


def _replace(source, target):
    """Copies without following a link that the image has there, which may lead out to the host."""
    Path(target).unlink(missing_ok=True)
    shutil.copy2(source, target)


def _add_program(root, path):
    _add_file(root, path)
    _add_libraries(root, [path])


def _add_libraries(root, programs):
    if programs := list(programs):
        listing = subprocess.run(["ldd", *programs], capture_output=True, text=True).stdout
        for library in set(re.findall(r"(/\S+) \(0x", listing)):
            if not Path(library).is_relative_to(root):
                _add_file(root, Path(library))


def _add_file(root, path):
    """Copies a file, or a link and what it leads to, unless the image has one of that name."""
    target = _inside(root, path)
    if not os.path.lexists(target):
        shutil.copy2(path, target, follow_symlinks=False)
    if path.is_symlink() and path.is_file():
        _add_file(root, path.parent / path.readlink())
