"""The image that holds the workloads. It is built on first use, and kept with the tests' images."""

import hashlib
import os
import shutil
import subprocess
import sys
import tarfile
from importlib.metadata import version
from pathlib import Path

from benchmarks.baselines.processes import with_mounts
from benchmarks.workloads import INSTALLED, PACKAGES, REPOSITORY, SOURCE, WHEELS
from goldcage_workers.images.store import Image, ImageStore
from tests.support import cache
from tests.workers.images import built

NAME = "workloads"
# Without the first two, git reads every file again in any copy of the tree.
_COMMIT = f"""
git init --quiet {REPOSITORY} && cd {REPOSITORY}
git config core.checkStat minimal && git config core.trustctime false && git config gc.auto 0
cp --archive /usr/include /usr/lib/python3.11 {PACKAGES} .
git add --force . && git -c user.name=bench -c user.email= commit --quiet --message=files
"""


def image() -> Image:
    tools = built.cached("workload-tools", Path(__file__).with_name("image.toml"))
    key = hashlib.sha256(repr((tools.digest, _COMMIT, INSTALLED)).encode()).hexdigest()
    store = ImageStore(built.CACHE)
    with cache.filling(built.CACHE):
        if found := store.reuse(NAME, key):
            return found
        with store.staging() as folder:
            subprocess.run(["cp", "--archive", tools.rootfs, root := folder / "root"], check=True)
            _download(f"{root}{WHEELS}", "--only-binary=:all:", *INSTALLED)
            _add_source(root, folder / "source")
            _commit(root)
            return store.install(NAME, root, dict(tools.env), origin={"key": key})


def _download(folder: str | Path, *arguments: str) -> None:
    pip = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
    subprocess.run([*pip, "download", f"--dest={folder}", *arguments], check=True)


def _add_source(root: Path, scratch: Path) -> None:
    """The C library comes inside the source of its Python binding."""
    _download(scratch, "--no-deps", "--no-binary=hiredis", f"hiredis=={version('hiredis')}")
    with tarfile.open(next(scratch.glob("*.tar.gz"))) as archive:
        archive.extractall(scratch, filter="data")
    shutil.move(next(scratch.glob("*/vendor/hiredis")), f"{root}{SOURCE}")


def _commit(root: Path) -> None:
    enter = with_mounts(root, {"/dev": Path("/dev")})
    command = [*enter, "unshare", f"--root={root}", "sh", "-ec", _COMMIT]
    subprocess.run(command, check=True, env={"PATH": os.defpath, "HOME": "/tmp"})
