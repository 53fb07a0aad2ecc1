"""Sends a task's outputs back.

In a sandbox that happens in the action's view of the files, so no link leads out of it.
"""

import errno
import os
import stat

from . import patterns, protocol, search, trees
from .as_action_user import InView
from .protocol import Link, Refusal


def collect(link: Link, inside: InView, cwd: bytes, outputs: list[bytes], allowance: int) -> None:
    """Sends an action's outputs, from `inside` its view."""
    wanted = [os.fsdecode(pattern) for pattern in outputs]
    if any(map(patterns.is_glob, wanted)):
        # Nothing can be imported inside.
        __import__("fnmatch")
        __import__("warnings")
    if any(map(patterns.is_whole_folder, wanted)):
        trees.prepare()
    try:
        if wanted:
            with inside:
                Collector(link, os.fsdecode(cwd), allowance).collect(*wanted)
    except Refusal:  # The action removed its working directory, or locked it.
        for pattern in outputs:
            link.send(protocol.NO_FILE, bytes([protocol.UNREADABLE]) + pattern)


class Collector:
    """Sends the host the files that match an action's output patterns.

    It sends regular files, and whole folders as archives. It follows no link.
    """

    def __init__(self, link: Link, work: str, allowance: int) -> None:
        self._link = link
        self._work = work
        self._allowance = allowance
        self._told: set[str] = set()

    def collect(self, *outputs: str) -> None:
        skipped: set[str] = set()
        for pattern in outputs:
            if patterns.is_whole_folder(pattern):
                self._send_folder(pattern)
                continue
            found = search.for_output(self._work, pattern)
            self._deliver(pattern, found)
            skipped |= search.passed_over(self._work, pattern, found)
        if skipped:
            self._name(skipped - self._told)

    def _send_folder(self, output: str) -> None:
        if not search.is_folder(self._work, patterns.split(output)):
            return self._refuse(output, protocol.NO_FOLDER)
        self._link.send(protocol.FILE, bytes(8) + os.fsencode(output))
        packer = trees.Packer(self._link, self._allowance)
        try:
            packer.send(f"{self._work}/{output}")
        except trees.Failure as failure:
            too_large = failure.number == errno.EFBIG
            return self._refuse(output, protocol.TOO_LARGE if too_large else protocol.UNREADABLE)
        finally:
            self._allowance = max(packer.room, 0)
        self._link.send(protocol.DATA)
        for name, reason in packer.left_out[: protocol.MAX_FILES - len(self._told)]:
            if (path := (output + name).removeprefix("./")) not in self._told:
                self._told.add(path)
                self._refuse(path, reason)
        return None

    def _deliver(self, pattern: str, found: search.Search) -> None:
        if not (
            found.found or found.faults or search.is_folder(self._work, patterns.split(pattern))
        ):
            return self._refuse(pattern, protocol.MISSING)
        every: list[tuple[str, os.stat_result | int]] = [*found.found, *found.faults]
        for name, what in every:
            if name in self._told:
                continue
            if len(self._told) == protocol.MAX_FILES:
                return self._refuse(pattern, protocol.TOO_MANY)
            self._told.add(name)
            if isinstance(what, int):
                self._refuse(name, what)
            else:
                self._send(name, what)
        return None

    def _name(self, skipped: set[str]) -> None:
        """Names what was passed over, but for folders that another output brought files from."""
        for name in self._told:
            while name := name.rpartition("/")[0]:
                skipped.discard(f"{name}/")
        for name in sorted(skipped)[: protocol.MAX_SKIPPED]:
            self._link.send(protocol.SKIPPED, os.fsencode(name)[: protocol.MAX_NAME_BYTES])

    def _send(self, name: str, info: os.stat_result) -> None:
        raw = os.fsencode(name)
        if protocol.safe_name(raw) is None:
            return self._refuse(name, protocol.BAD_NAME)
        if not stat.S_ISREG(info.st_mode):
            is_link = stat.S_ISLNK(info.st_mode)
            return self._refuse(name, protocol.LINK if is_link else protocol.SPECIAL)
        if info.st_size > self._allowance:
            return self._refuse(name, protocol.TOO_LARGE)
        try:
            fd = os.open(f"{self._work}/{name}", os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
        except OSError:
            return self._refuse(name, protocol.UNREADABLE)
        self._allowance -= info.st_size
        if (mode := info.st_mode & 0o777) != 0o644:
            raw += b"\0%03o" % mode
        self._link.send(protocol.FILE, info.st_size.to_bytes(8, "big") + raw)
        left = info.st_size
        while left and (data := trees.read_some(fd, min(left, protocol.MAX_PAYLOAD))):
            self._link.send(protocol.DATA, data)
            left -= len(data)
        if left:
            self._refuse(name, protocol.SHRANK)
        return os.close(fd)

    def _refuse(self, name: str, reason: int) -> None:
        raw = os.fsencode(name)[: protocol.MAX_NAME_BYTES]
        self._link.send(protocol.NO_FILE, bytes([reason]) + raw)
