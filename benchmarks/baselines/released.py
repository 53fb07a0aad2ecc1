"""The first release's own client and no-op worker, taken from git."""

import os
import subprocess
from pathlib import Path

from benchmarks.rows import Broken
from tests.releases.fixture import RELEASE
from tests.support.paths import CHECKOUT

_PACKAGES = ("producers", "workers", "infra")


def check_out(folder: Path) -> Path:
    """Fills `folder` with the release's source."""
    archive = ["git", "archive", RELEASE, *_PACKAGES, "benchmarks", "tests"]
    done = subprocess.run(archive, cwd=CHECKOUT, capture_output=True)
    if done.returncode:
        raise Broken(f"this clone lacks {RELEASE}; run `git fetch --unshallow`")
    subprocess.run(["tar", "-x"], cwd=folder, input=done.stdout, check=True)
    return folder


def importing(source: Path) -> dict[str, str]:
    """Gives the variables with which Python imports Goldcage from this source."""
    return {"PYTHONPATH": os.pathsep.join(str(source / package) for package in _PACKAGES)}
