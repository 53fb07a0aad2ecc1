"""Lays inputs in the working directory, and sends outputs back.

No process of the action is running at either time, so a path cannot change once checked. In a
session one may be, so there the collector has only the action's own powers.
"""

import os
import stat

from . import patterns, protocol
from .protocol import Link
from .user import USER


def create_input(work: str, name: bytes) -> int:
    *folders, last = os.fsdecode(name).split("/")
    for folder in folders:
        work = f"{work}/{folder}"
        if not os.path.isdir(work):
            os.mkdir(work)
            os.chown(work, USER, USER)
    fd = os.open(f"{work}/{last}", os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o644)
    os.fchown(fd, USER, USER)
    return fd


class Collector:
    """Sends the host the files that match an action's output patterns.

    It sends regular files only, and follows no link.
    """

    def __init__(self, link: Link, work: str, allowance: int) -> None:
        self._link = link
        self._work = work
        self._allowance = allowance
        self._told: set[str] = set()

    def collect(self, pattern: str) -> None:
        found = False
        for name, info in self._find(patterns.split(pattern)):
            if stat.S_ISDIR(info.st_mode) and patterns.is_glob(pattern):
                continue
            found = True
            if name in self._told:
                continue
            if len(self._told) == protocol.MAX_FILES:
                self._refuse(pattern, protocol.TOO_MANY)
                return
            self._told.add(name)
            self._send(name, info)
        if not found:
            self._refuse(pattern, protocol.MISSING)

    def _find(self, parts: list[str]) -> list[tuple[str, os.stat_result]]:
        found: list[tuple[str, os.stat_result]] = []
        pending = [("", {0})] if parts else []
        while pending and len(found) <= 2 * protocol.MAX_FILES:
            folder, places = pending.pop()
            wanted = {parts[place] for place in places}
            listed = any(map(patterns.is_glob, wanted))
            for name in _names(f"{self._work}/{folder}") if listed else wanted - {".."}:
                after = patterns.advance(parts, places, name)
                if not after:
                    continue
                try:
                    info = os.lstat(f"{self._work}/{folder}{name}")
                except OSError:
                    continue
                is_folder = stat.S_ISDIR(info.st_mode)
                if len(parts) in after and not (is_folder and listed):
                    found.append((folder + name, info))
                after.discard(len(parts))
                if after and is_folder and len(os.fsencode(folder)) <= protocol.MAX_NAME_BYTES:
                    pending.append((f"{folder}{name}/", after))
        return sorted(found)

    def _send(self, name: str, info: os.stat_result) -> None:
        raw = os.fsencode(name)
        if protocol.safe_name(raw) is None:
            return self._refuse(name, protocol.BAD_NAME)
        if not stat.S_ISREG(info.st_mode):
            kinds = {stat.S_IFLNK: protocol.LINK, stat.S_IFDIR: protocol.FOLDER}
            return self._refuse(name, kinds.get(stat.S_IFMT(info.st_mode), protocol.SPECIAL))
        if info.st_size > self._allowance:
            return self._refuse(name, protocol.TOO_LARGE)
        try:
            fd = os.open(f"{self._work}/{name}", os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
        except OSError:
            return self._refuse(name, protocol.UNREADABLE)
        self._allowance -= info.st_size
        self._link.send(protocol.FILE, info.st_size.to_bytes(8, "big") + raw)
        left = info.st_size
        while left and (data := _read(fd, min(left, protocol.MAX_PAYLOAD))):
            self._link.send(protocol.DATA, data)
            left -= len(data)
        if left:
            self._refuse(name, protocol.SHRANK)
        return os.close(fd)

    def _refuse(self, name: str, reason: int) -> None:
        raw = os.fsencode(name)[: protocol.MAX_NAME_BYTES]
        self._link.send(protocol.NO_FILE, bytes([reason]) + raw)


def _names(folder: str) -> list[str]:
    try:
        return os.listdir(folder)
    except OSError:
        return []


def _read(fd: int, count: int) -> bytes:
    try:
        return os.read(fd, count)
    except OSError:
        return b""
