"""The cache of compiled modules, by digest. They are native code, so only root may write here."""

import fcntl
import functools
import hashlib
import importlib.metadata
import os
import re
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from goldcage_core.errors import HostError
from goldcage_workers.agent_link.channel import printable
from goldcage_workers.runtimes.host.enclosures import bare_environment

FORMAT = 1
MODULE = "module.wasm"
FILES = "files"
"""A registered module's image holds the module, and this folder of what it may read."""


@functools.cache
def build() -> str:
    """Returns a name for all that native code depends on: wasmtime's version and this processor."""
    try:
        version = importlib.metadata.version("wasmtime")
    except importlib.metadata.PackageNotFoundError:
        raise HostError("Wasm needs wasmtime; install goldcage's `wasm` extra") from None
    features = re.search(rb"(?m)^(flags|Features).*", Path("/proc/cpuinfo").read_bytes())
    return f"v{FORMAT}-{version}-{hashlib.sha256(features[0] if features else b'').hexdigest()[:8]}"


def environment() -> dict[str, str]:
    """Returns the variables of a process that meets modules. It gets no secret of the worker's."""
    ours = {"PYTHONPATH": os.pathsep.join(sys.path), "TOKIO_WORKER_THREADS": "1"}
    return bare_environment() | ours


def compile_file(module: Path, target: Path) -> None:
    """Compiles a module's file in a new process.

    It is for the operator's own modules, which are compiled ahead and under no action's limits.
    """
    with target.open("wb") as out:
        argv = [sys.executable, "-m", f"{__package__}.engine", str(module.absolute())]
        done = subprocess.run(
            argv,
            stdin=subprocess.DEVNULL,
            stdout=out,
            stderr=subprocess.PIPE,
            env=environment(),
        )
        os.fsync(out.fileno())
    if done.returncode:
        why = printable(b" ".join(done.stderr.split())[:300])
        raise HostError(f"{module.name} could not be compiled: {why or done.returncode}")


def beside(rootfs: Path) -> Path:
    """Returns the path of a registered module's code.

    It lies beside the image's files, so that it goes when they do.
    """
    return rootfs.with_name(f"{build()}.cwasm")


def registered(rootfs: Path) -> Path:
    """Returns the path of a registered module's code.

    It is compiled again if wasmtime or the processor has changed.
    """
    target = beside(rootfs)
    if not target.exists():
        with _locked(target.parent):
            if not target.exists():
                partial = target.with_suffix(".partial")
                try:
                    compile_file(rootfs / MODULE, partial)
                    partial.replace(target)
                finally:
                    partial.unlink(missing_ok=True)
    return target


def trim(root: Path, most_bytes: int) -> None:
    """Removes the least recently used code until the rest fits."""
    found = []
    for path in root.glob("*.cwasm"):
        with suppress(FileNotFoundError):
            info = path.stat()
            found.append((info.st_mtime, info.st_size, path))
    for _, size, path in sorted(found, reverse=True):
        most_bytes -= size
        if most_bytes < 0:
            path.unlink(missing_ok=True)


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    fd = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(fd, fcntl.LOCK_EX)
        yield
    finally:
        os.close(fd)
