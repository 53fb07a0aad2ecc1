"""Cuts an image down to the programs that a profile lists, with their libraries and data.

The image is only read, never run. The result is an image too, so runtimes need do nothing.
"""

import functools
import hashlib
import mmap
import os
import re
import shutil
import stat
from collections.abc import Iterable, Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path
from posixpath import basename, dirname

from goldcage_core.errors import HostError, InvalidAction
from goldcage_core.explain import quote
from goldcage_workers.images import elf
from goldcage_workers.images.files import DEFAULT_PATH, furnish, trace
from goldcage_workers.images.packed import tree
from goldcage_workers.images.store import Image, ImageStore

_RULES_VERSION = 3
"""Part of the cache's key: raise it when the choice of files changes."""

_DATA = (
    *("/etc", "/usr/share", "/usr/local/share"),
    *("/usr/lib/locale", "/usr/lib/ssl", "/lib/terminfo", "/usr/lib/os-release"),
)
_USUAL_FOLDERS = ("/bin", "/sbin", "/lib", "/lib64")
"""Often links into /usr, by which programs look for such as /bin/sh."""
_UNWANTED = re.compile(r"/share/(doc|info|man|locale)$")
_LIBRARY_FOLDERS = (
    *("/usr/local/lib", "/usr/local/lib/*-linux-*", "/lib/*-linux-*", "/usr/lib/*-linux-*"),
    *("/lib64", "/usr/lib64", "/lib", "/usr/lib"),
)
_OPENED_BY_LIBC = ("libgcc_s.so.1", "libnss_files.so.2")
_MODULES = (".py", ".pl", ".pm", ".rb", ".js", ".cjs", ".mjs")
# One file that is many programs, and acts as whichever it is told to be.
_MANY_IN_ONE = {
    "busybox": b"BusyBox is a multi-call binary",
    "toybox": b"toybox [--long",
    "coreutils": b"--coreutils-prog",
}


def narrow(store: ImageStore, image: Image, tools: Iterable[str]) -> Image:
    """Returns `image` with no program but `tools`: names on its PATH, or absolute paths.

    Raises InvalidAction if the list cannot be honoured exactly.
    """
    listed = tuple(sorted(set(tools)))
    if image.kind != "linux":
        raise InvalidAction(f"{quote(image.name)} is a Wasm module, which has no tools to list")
    try:
        return store.derive(
            image, _key(listed), lambda root: _Selection(image, listed).lay_out(root)
        )
    except OSError as error:
        raise HostError(f"cannot apply a tool list to image {quote(image.name)}: {error}") from None


@functools.lru_cache(1024)
def _key(tools: tuple[str, ...]) -> str:
    return hashlib.sha256(repr((_RULES_VERSION, tools)).encode()).hexdigest()[:32]


class _Selection:
    """Chooses the files that a tool list keeps. Paths are as the image sees them."""

    def __init__(self, image: Image, tools: tuple[str, ...]) -> None:
        root = tree(image)
        self._name, self._root, self._tools = image.name, root, tools
        self._kept: set[str] = set()
        self._walked: set[str] = set()
        self._linked: set[str] = set()
        self._elf = functools.cache(lambda path: elf.read(f"{root}{path}"))
        env = dict(image.env)
        self._path = env.get("PATH", DEFAULT_PATH).split(":")
        folders = [*env.get("LD_LIBRARY_PATH", "").split(":"), *self._configured_folders()]
        self._library_folders = [
            found for each in (*folders, *_LIBRARY_FOLDERS) if each for found in self._glob(each)
        ]

        programs = {tool: self._find(tool) for tool in tools}
        self._granted = {self._keep(path) for path in programs.values()}
        for tool, path in programs.items():
            self._keep_program(tool, path)
        for path in _USUAL_FOLDERS:
            if stat.S_ISDIR(self._mode(path)):
                self._keep(path)
        for path in _DATA:
            self._keep_data(path)

    def lay_out(self, root: Path) -> None:
        root.mkdir()
        paths = set(self._kept)
        for path in self._kept:
            while (path := dirname(path)) not in paths and path != "/":
                paths.add(path)
        for path in sorted(paths - {"/"}):
            source, target = f"{self._root}{path}", f"{root}{path}"
            info = os.lstat(source)
            if stat.S_ISDIR(info.st_mode):
                os.mkdir(target)
                os.chown(target, info.st_uid, info.st_gid)
                shutil.copymode(source, target)
            else:
                os.link(source, target, follow_symlinks=False)
        furnish(root)

    def _find(self, tool: str) -> str:
        places = [tool] if tool.startswith("/") else [f"{each}/{tool}" for each in self._path]
        for place in places:
            if stat.S_ISREG(mode := self._mode(place)) and mode & 0o111:
                return place
        raise InvalidAction(
            f"image {quote(self._name)} has no tool {quote(tool)}; "
            "take it out of the profile's tools, or use an image that has it"
        )

    def _keep_program(self, tool: str, path: str) -> None:
        real = self._real(path)
        if self._head(real).startswith(b"#!"):
            self._keep_interpreter(tool, real)
        else:
            self._refuse_many_in_one(tool, real)
            self._keep_libraries(real, (), _OPENED_BY_LIBC)
        # A program's own folders go by its name: lib/python3.11, lib/git-core, share/perl5.
        stems = {re.sub(r"[\d.]+$|[*?[]", "", basename(each)) for each in (path, real)} - {""}
        prefixes = {dirname(dirname(path)), dirname(dirname(real)), "/usr", "/usr/local"}
        for prefix in prefixes:
            self._keep_data(f"{prefix}/pyvenv.cfg")
            for place in ("lib", "lib64", "lib/*-linux-*", "libexec", "share"):
                for pattern in (stem + end for stem in stems for end in ("", "[0-9_-]*")):
                    for found in self._glob(f"{prefix}/{place}/{pattern}"):
                        self._keep_data(found)

    def _keep_interpreter(self, tool: str, script: str) -> None:
        words = os.fsdecode(self._head(script)[2:].partition(b"\n")[0]).split() or ["/bin/sh"]
        wanted = [words[0]]
        if basename(words[0]) == "env":
            wanted += [word for word in words[1:] if word[0] != "-" and "=" not in word][:1]
        for name in wanted:
            if self._keep(self._find(name)) not in self._granted:
                raise InvalidAction(
                    f"tool {quote(tool)} is a script that needs {quote(name)}; "
                    "add that to the profile's tools"
                )

    def _refuse_many_in_one(self, tool: str, real: str) -> None:
        if not self._head(real):
            return
        with (
            open(f"{self._root}{real}", "rb") as file,
            mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content,
        ):
            for name, mark in _MANY_IN_ONE.items():
                whole = basename(real) == name or content.find(mark) >= 0
                if whole and name not in map(basename, self._tools):
                    raise InvalidAction(
                        f"tool {quote(tool)} is part of {name}, one program that is also rm, cat "
                        f"and more; use an image with separate programs, or list {quote(name)} too"
                    )

    def _keep_libraries(
        self, real: str, inherited: tuple[str, ...], extra: tuple[str, ...] = ()
    ) -> None:
        if real in self._linked or not (needs := self._elf(real)):
            return
        self._linked.add(real)
        origin = dirname(real)
        own = [re.sub(r"\$(ORIGIN|\{ORIGIN\})", lambda _: origin, each) for each in needs.search]
        if needs.loader and self._is_library(needs.loader, needs):
            own.append(dirname(self._keep(needs.loader)))
        search = (*own, *inherited)
        for name in (*needs.needed, *(extra if needs.loader else ())):
            folders = [""] if "/" in name else [*search, *self._library_folders]
            # Every match, as the order in which the loader looks differs from libc to libc.
            for place in (f"{folder}/{name}" for folder in folders):
                if self._is_library(place, needs):
                    self._keep_libraries(self._keep(place), search)

    def _is_library(self, path: str, user: elf.Elf) -> bool:
        found = stat.S_ISREG(self._mode(path)) and self._elf(self._real(path))
        return bool(found and found.is_library and found.machine == user.machine)

    def _keep_data(self, top: str) -> None:
        """Keeps a file or a tree, and what its links lead to, but no program."""
        ahead = [top]
        while ahead:
            mode = self._mode(path := ahead.pop())
            if stat.S_ISDIR(mode) and not _UNWANTED.search(path):
                if (real := self._keep(path)) not in self._walked and real != "/":
                    self._walked.add(real)
                    ahead += [f"{real}/{name}" for name in os.listdir(f"{self._root}{real}")]
            elif stat.S_ISREG(mode):
                head = self._head(real := self._real(path))
                if head.startswith(elf.MAGIC):
                    if (found := self._elf(real)) and found.is_library:
                        self._keep_libraries(self._keep(path), ())
                elif not (head.startswith(b"#!") and mode & 0o111) or self._is_module(path):
                    self._keep(path)

    def _is_module(self, script: str) -> bool:
        """Whether a script can be imported, and is not a command that /etc/alternatives names."""
        real, links = trace(self._root, script)
        commands = {self._real(folder) for folder in self._path}
        return real.endswith(_MODULES) and commands.isdisjoint(map(dirname, [real, *links]))

    def _configured_folders(self) -> Iterator[str]:
        for pattern in ("/etc/ld.so.conf", "/etc/ld.so.conf.d/*.conf", "/etc/ld-musl-*.path"):
            for path in self._glob(pattern):
                if stat.S_ISREG(self._mode(path)):
                    text = os.fsdecode(self._head(self._real(path), 1 << 16))
                    yield from re.findall(r"(?:^|:)(/[^\s:#\0]+)", text, re.MULTILINE)

    def _glob(self, pattern: str) -> list[str]:
        found = [""]
        for part in filter(None, pattern.split("/")):
            if "*" in part:
                found = [
                    f"{folder}/{name}"
                    for folder in found
                    if stat.S_ISDIR(self._mode(folder))
                    for name in os.listdir(f"{self._root}{self._real(folder)}")
                    if fnmatchcase(name, part)
                ]
            else:
                found = [f"{folder}/{part}" for folder in found]
        return [path for path in found if self._mode(path)]

    def _keep(self, path: str) -> str:
        """Keeps what is at `path` and each link on the way. Returns where it really is."""
        real, links = trace(self._root, path)
        self._kept.update([real, *links])
        return real

    def _real(self, path: str) -> str:
        return trace(self._root, path)[0]

    def _mode(self, path: str) -> int:
        """Zero if nothing is there."""
        with suppress(OSError, ValueError):
            return os.lstat(f"{self._root}{self._real(path)}").st_mode
        return 0

    def _head(self, real: str, size: int = 256) -> bytes:
        with open(f"{self._root}{real}", "rb", buffering=0) as file:
            return file.read(size)
