"""Image stores of the tests' own, and the example's image, which is built once and kept."""

import os
import subprocess
import sys
from pathlib import Path

from goldcage_core.config.settings import Settings
from goldcage_workers.images.files import discard
from goldcage_workers.images.store import ImageStore
from goldcage_workers.images.tool_lists import narrow
from tests.support.paths import CHECKOUT

CACHE = Path("/var/cache/goldcage/images")
EXAMPLES = CHECKOUT / "examples/images"


def adopt(home, image, name=None):
    """Gives `home` an image of another store, by hard links where it can."""
    store = home / "images"
    if not (folder := store / "sha256" / image.digest).exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        partial = store / "partial"
        discard(partial)
        linking = ["--link"] * (store.stat().st_dev == image.rootfs.stat().st_dev)
        subprocess.run(["cp", "--archive", *linking, image.rootfs.parent, partial], check=True)
        partial.rename(folder)
    link = store / "names" / (name or image.name)
    link.parent.mkdir(exist_ok=True)
    link.unlink(missing_ok=True)
    link.symlink_to(f"../sha256/{image.digest}")
    return ImageStore(home).get(link.name)


def base():
    return ImageStore(Settings.load().home).get("base")


def charts():
    """Built by the example's one command, which returns at once if nothing has changed."""
    adopt(CACHE, base())
    command = ["image", "build", "charts", EXAMPLES / "charts.toml"]
    env = os.environ | {"GOLDCAGE_HOME": str(CACHE), "GOLDCAGE_REDIS_URL": ""}
    subprocess.run([sys.executable, "-m", "goldcage_infra", *command], env=env, check=True)
    return ImageStore(CACHE).get("charts")


def for_lab():
    """Made on the host, as building and hashing are slow under emulation."""
    image, store = charts(), ImageStore(CACHE)
    return [image, adopt(CACHE, narrow(store, store.get("base"), ["cut", "sort"]), "cut-and-sort")]
