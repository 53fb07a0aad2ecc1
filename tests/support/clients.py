"""Other products' clients, each installed apart at the versions that `tests/clients` pins.

`NAME.txt` is a Python environment, and `NAME/package-lock.json` a Node one. Some need a later
Python or Node than Debian has, so those two come from conda-forge.
"""

import asyncio
import hashlib
import os
import shutil
import subprocess
import sys

import rattler

from tests.support import cache
from tests.support.paths import CHECKOUT

PINS = CHECKOUT / "tests/clients"
CACHE = cache.CACHE / "clients"
LANGUAGES = ("python 3.12.*", "nodejs 22.*")


def python_with(name):
    """A Python 3.12 that has those packages, and this checkout's client."""

    def install(folder):
        uv = [sys.executable, "-m", "uv", "--quiet", "--no-config", "--tls-ca-store=system"]
        subprocess.run([*uv, "venv", "--python", languages() / "python3", folder], check=True)
        packages = ["--compile-bytecode", "--no-deps", "--requirements", pins]
        subprocess.run([*uv, "pip", "install", "--python", folder, *packages], check=True)
        (site,) = folder.glob("lib/*/site-packages")
        (site / "goldcage.pth").write_text(f"{CHECKOUT / 'producers'}\n")

    pins = PINS / f"{name}.txt"
    return _once(name, f"{CHECKOUT}{pins.read_text()}", install) / "bin/python"


def node_modules(name):
    """A `node_modules` folder with those packages. Run them under `with_node()`."""

    def install(folder):
        shutil.copytree(PINS / name, folder, ignore=shutil.ignore_patterns("node_modules"))
        command = ["npm", "ci", "--ignore-scripts", "--no-audit", "--no-fund", "--loglevel=error"]
        subprocess.run(command, cwd=folder, env=os.environ | with_node(), check=True)

    return _once(name, (PINS / name / "package-lock.json").read_text(), install) / "node_modules"


def with_node():
    """The variables under which `node` and `npm` are those of LANGUAGES."""
    return {"PATH": f"{languages()}:{os.environ['PATH']}"}


def languages():
    async def install(folder):
        host = rattler.VirtualPackage.detect()
        packages = await rattler.solve(["conda-forge"], LANGUAGES, virtual_packages=host)
        await rattler.install(packages, folder, show_progress=False)

    return _once("languages", repr(LANGUAGES), lambda folder: asyncio.run(install(folder))) / "bin"


def _once(name, recipe, install):
    folder = CACHE / name / hashlib.sha256(recipe.encode()).hexdigest()[:12]
    with cache.filling(folder.parent):
        if not (done := folder / ".whole").exists():
            shutil.rmtree(folder, ignore_errors=True)
            install(folder)
            done.touch()
    return folder
