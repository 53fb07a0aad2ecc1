"""Prepares a Debian host: system packages, runsc and the base image. Safe to repeat."""

import fcntl
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from goldcage_core.contract.status import Risk
from goldcage_core.errors import HostError
from goldcage_infra.setup import base_image, runsc
from goldcage_infra.setup.apt import install_missing, private_apt
from goldcage_infra.setup.progress import step
from goldcage_infra.terminal import notice
from goldcage_workers.images.store import ImageStore

__all__ = ["alone", "install_missing", "prepare", "step"]

_PACKAGE_FOR = {
    "bwrap": "bubblewrap",
    "mmdebstrap": "mmdebstrap",
    "redis-server": "redis-server",
    "setpriv": "util-linux",
    "mke2fs": "e2fsprogs",
    "mount": "mount",
    "skopeo": "skopeo",
}


@contextmanager
def alone(home: Path) -> Iterator[None]:
    """Holds the set-up lock of `home`, after waiting for any other set-up to end."""
    # The sandbox's user must be able to read what is built, whatever the operator's umask.
    umask = os.umask(0o022)
    try:
        home.mkdir(parents=True, exist_ok=True)
        with (home / "setup.lock").open("a") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                notice("waiting for another set-up to finish")
                fcntl.flock(lock, fcntl.LOCK_EX)
            yield
    finally:
        os.umask(umask)


def prepare(home: Path, risk: Risk, *, refresh: bool = False) -> None:
    """Installs what is missing. Only a host for medium risk fails for want of a runsc."""
    store = ImageStore(home)
    missing = [package for tool, package in _PACKAGE_FOR.items() if not shutil.which(tool)]
    needs_runsc = refresh or not runsc.installed(home)
    needs_image = refresh or not base_image.current(store)
    if not (missing or needs_runsc or needs_image):
        return
    with private_apt() as apt:
        apt.install([*missing, "debian-archive-keyring"])
        if needs_runsc:
            try:
                runsc.install(home, apt)
            except HostError as error:
                if risk == Risk.MEDIUM and not runsc.configured(home):
                    raise
                notice(f"going on without a new runsc: {error}")
        if needs_image:
            base_image.build(store, apt)
