"""Registers a WASI module under a name, as an image that holds it and what it may read."""

import os
import shutil
from collections.abc import Mapping
from pathlib import Path

from goldcage_core.errors import HostError
from goldcage_workers.images.store import Image, ImageStore, check_name
from goldcage_workers.runtimes.wasm import cache


def register(
    store: ImageStore,
    name: str,
    module: Path,
    files: Path | None = None,
    env: Mapping[str, str] | None = None,
) -> Image:
    """Compiles a module, and installs it as an image.

    The module sees each folder in `files` at its root, read-only.
    """
    check_name(name)
    cache.build()
    if not module.is_file():
        raise HostError(f"{module} is not a file; name a .wasm module")
    with store.staging() as folder:
        rootfs = folder / "rootfs"
        rootfs.mkdir()
        try:
            shutil.copyfile(module, rootfs / cache.MODULE)
            if files:
                _copy_folders(files, rootfs / cache.FILES)
        except OSError as error:
            raise HostError(f"cannot read what {name} is made of: {error}") from None
        cache.compile_file(module, folder / "compiled")
        origin = {"from": "wasm", "source": module.name}
        image = store.install(name, rootfs, env or {}, kind="wasm", origin=origin)
        (folder / "compiled").chmod(0o644)
        (folder / "compiled").replace(cache.beside(image.rootfs))
    return image


def _copy_folders(source: Path, target: Path) -> None:
    for entry in source.iterdir():
        if entry.is_symlink() or not entry.is_dir():
            raise HostError(f"{entry} is not a folder, and a module is given only folders; move it")
    shutil.copytree(source, target, symlinks=True, copy_function=shutil.copyfile)
    for folder, _, names in os.walk(target):
        os.chmod(folder, 0o755)
        for path in (Path(folder, name) for name in names):
            if not path.is_symlink():
                path.chmod(0o644)
