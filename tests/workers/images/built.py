"""Image stores of the tests' own, and real images, which are built once and kept."""

import functools
import hashlib
import os
import subprocess
import sys

from goldcage_core.config.settings import Settings
from goldcage_infra.images.recipe import shipped
from goldcage_workers.images.files import discard
from goldcage_workers.images.store import ImageStore
from goldcage_workers.images.tool_lists import narrow
from tests.support import cache
from tests.support.paths import CHECKOUT

CACHE = cache.CACHE / "images"
EXAMPLES = CHECKOUT / "examples/images"


def install(store, name="base", content="one", env=None, **options):
    """Installs an image of one file, which holds `content`."""
    with store.staging() as folder:
        (folder / "root").mkdir()
        (folder / "root/file").write_text(content)
        return store.install(name, folder / "root", env or {}, **options)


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
    # In one step, as another test may be reading the name.
    (new := store / "link").symlink_to(f"../sha256/{image.digest}")
    new.replace(link)
    return ImageStore(home).get(link.name)


def base():
    return ImageStore(Settings.load().home).get("base")


def charts():
    return cached("charts", EXAMPLES / "charts.toml")


def coding():
    """The shipped image. Give it to a home with `adopt`, and allow minutes for its first build."""
    return cached("coding", shipped()["coding"])


def data():
    """The shipped image, for slow tests only."""
    return cached("data", shipped()["data"])


def cached(name, recipe):
    """Built by the one command, which returns at once if nothing has changed."""
    command = ["image", "build", name, recipe]
    env = os.environ | {"GOLDCAGE_HOME": str(CACHE), "GOLDCAGE_REDIS_URL": ""}
    with cache.filling(CACHE):
        adopt(CACHE, base())
        subprocess.run([sys.executable, "-m", "goldcage_infra", *command], env=env, check=True)
    return ImageStore(CACHE).get(name)


def for_lab():
    """Made on the host, as building and hashing are slow under emulation."""
    images, store = [charts(), preloading()], ImageStore(CACHE)
    with cache.filling(CACHE):
        small = narrow(store, store.get("base"), ["cut", "sort"])
        return [*images, adopt(CACHE, small, "cut-and-sort")]


_EARLY = """
import colorsys, os, sys
SAW = {"script": os.path.exists("/run/action/__script__.py"), "colour": os.environ.get("COLOUR")}
os.environ["SET_EARLY"] = "yes"
print("noise" * 20_000)
print("noise", sys.stdin.read(), file=sys.stderr)
"""


@functools.cache
def preloading():
    """The base image, which preloads a module that is missing and one that notes what it saw."""
    name, store, parent = "preloading", ImageStore(CACHE), base()
    if os.environ.get("GOLDCAGE_LAB"):
        return ImageStore(Settings.load().home).get(name)
    env = {**dict(parent.env), "GOLDCAGE_PRELOAD": "missing,early", "PYTHONPATH": "/opt"}
    key = hashlib.sha256(repr((parent.digest, env, _EARLY)).encode()).hexdigest()
    with cache.filling(CACHE):
        if image := store.reuse(name, key):
            return image
        with store.staging() as folder:
            subprocess.run(["cp", "--archive", parent.rootfs, folder / "root"], check=True)
            (folder / "root/opt/early.py").write_text(_EARLY)
            return store.install(name, folder / "root", env, origin={"key": key})
