"""The little of the base image that the guest agent needs: Python, and places to mount on."""

import os
import re
import stat
from collections.abc import Iterator
from os.path import dirname
from pathlib import Path

from goldcage_workers.guest.likeness import LOOKED_FOR
from goldcage_workers.images import elf
from goldcage_workers.images.erofs.layout import Node
from goldcage_workers.images.erofs.trees import Folder
from goldcage_workers.images.files import inside, trace

PYTHON = "/usr/bin/python3"

_ALONE = ("/dev", "/proc", "/run", "/sys", "/tmp", "/etc/ld.so.cache")
_LIBRARY_FOLDERS = (f"/lib/{os.uname().machine}-linux-gnu", "/lib", "/lib64")
_UNWANTED = re.compile(
    rb"/python3\.\d+/(config-.*|asyncio|distutils|email|ensurepip|http|lib2to3|multiprocessing"
    rb"|pydoc_data|test|unittest|venv|wsgiref|xml|xmlrpc|lib-dynload/_(codecs_|test).*)$"
)
_WITH_LIBRARIES = ("_ctypes", "_bz2", "_lzma")
"""Of the modules that need libraries of their own, those that the agent can come to import."""


class Interpreter(Folder):
    """That part of a base's tree. It has no times but those that Python checks its bytecode by.

    So hosts that each built a base from the same packages pack the same bytes.
    """

    def __init__(self, base: Path) -> None:
        super().__init__(base)
        self._base, self._kept = base, set[bytes]()
        python = self._keep_program(PYTHON)
        library = f"/usr/lib/{os.path.basename(python)}"
        self._whole = tuple(self._on_host(f"{each}/") for each in (library, "/usr/lib/locale"))
        for path in (library, "/usr/lib/locale", *_ALONE):
            self._keep(path)
        # With these it starts as in the base, so its forks can serve an image that is alike.
        sites = f"/usr/local/lib/{os.path.basename(python)}", "/usr/lib/python3"
        for path in (*LOOKED_FOR, f"{library}/sitecustomize.py"):
            if inside(base, path).exists():
                self._keep(path)
        for path in sites:
            self._keep(f"{path}/dist-packages")
        for name in _WITH_LIBRARIES:
            for module in inside(base, f"{library}/lib-dynload").glob(f"{name}.*"):
                self._keep_program(f"{library}/lib-dynload/{module.name}")

    def root(self) -> Node:
        return super().root()._replace(mtime_ns=0)

    def children(self, folder: Node) -> Iterator[tuple[bytes, Node]]:
        for name, node in super().children(folder):
            path = node.place
            if path in self._kept or (path.startswith(self._whole) and not _UNWANTED.search(path)):
                is_source = stat.S_ISREG(node.mode) and name.endswith(b".py")
                yield name, node if is_source else node._replace(mtime_ns=0)

    def _keep_program(self, path: str) -> str:
        is_new = self._on_host(trace(self._base, path)[0]) not in self._kept
        real = self._keep(path)
        if is_new and (needs := elf.read(f"{self._base}{real}")):
            places = [f"{each}/{name}" for name in needs.needed for each in _LIBRARY_FOLDERS]
            for place in filter(None, (needs.loader, *places)):
                if inside(self._base, place).is_file():
                    self._keep_program(place)
        return real

    def _keep(self, path: str) -> str:
        real, links = trace(self._base, path)
        for each in (real, *links):
            while each != "/":
                self._kept.add(self._on_host(each))
                each = dirname(each)
        return real

    def _on_host(self, path: str) -> bytes:
        return os.fsencode(f"{self._base}{path}")
