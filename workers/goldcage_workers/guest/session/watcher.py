"""Reports changes to files as lines of JSON, in a process of its own that has the action's user.

contract/file_events.py reads them. It is a fork of init, so it can import nothing more.
"""

import errno
import os
import select
import stat

from .. import linux
from ..protocol import write_all

MAX_FOLDERS = 50_000

_MODIFY, _ATTRIB, _MOVED_FROM, _MOVED_TO, _CREATE, _DELETE = 2, 4, 0x40, 0x80, 0x100, 0x200
_DELETE_SELF, _MOVE_SELF, _OVERFLOW, _IGNORED = 0x400, 0x800, 0x4000, 0x8000
_ONLY_FOLDER, _NO_FOLLOW, _NOT_UNLINKED, _IS_FOLDER = 1 << 24, 1 << 25, 1 << 26, 1 << 30
_KINDS = {
    _CREATE: "create",
    _MOVED_TO: "create",
    _MODIFY: "write",
    _DELETE: "remove",
    _MOVED_FROM: "remove",
    _ATTRIB: "chmod",
}
_WANTED = sum(_KINDS) | _DELETE_SELF | _MOVE_SELF | _ONLY_FOLDER | _NO_FOLLOW | _NOT_UNLINKED
_GATHER_MS = 10
"""The pause after a change, in which a rename's other half comes and a file's writes merge."""
_ESCAPES = {code: f"\\u{code:04x}" for code in range(32)} | {34: '\\"', 92: "\\\\"}

_Change = tuple[int, int, int, bytes]
"""The kernel's number for the folder, its flags, its number for a rename, and the name."""


def main(path: bytes, recursive: bool) -> None:
    """Never returns. It exits with the errno if it cannot watch, or with 0 once `path` has gone."""
    try:
        watcher = _Watcher(os.path.realpath(path, strict=True), recursive)
        os.chdir("/")  # Linux tells of a folder's removal only when nobody is in it.
        write_all(1, b'{"kind":"ready","version":1}\n')
        watcher.run()
    except OSError as error:
        os._exit(error.errno or errno.EIO)
    os._exit(0)


class _Watcher:
    """Paths are relative to the top folder, which is itself empty."""

    def __init__(self, path: bytes, recursive: bool) -> None:
        self._top, self._only, self._recursive = path, b"", recursive
        if not stat.S_ISDIR(os.stat(path).st_mode):
            # By way of its folder, so as to outlast an editor that replaces the file.
            (self._top, self._only), self._recursive = os.path.split(path), False
        os.scandir(self._top).close()  # gVisor would watch what its user may not read.
        self._fd = linux.open_inotify()
        self._top_number = linux.add_watch(self._fd, self._top, _WANTED)
        self._folders = {self._top_number: b""}
        self._lines: list[str] = []
        self._found: set[bytes] = set()
        """What a search has reported as new, and the kernel may report again."""
        self._cover(b"", report=False)

    def run(self) -> None:
        waiting = select.poll()
        waiting.register(self._fd, select.POLLIN)
        while self._top_number in self._folders:
            if not waiting.poll(0):
                self._found.clear()
                waiting.poll()
                select.poll().poll(_GATHER_MS)
            changes = self._read()
            if changes[-1][1] & _MOVED_FROM and waiting.poll(_GATHER_MS):
                changes += self._read()
            changes.reverse()
            while changes and self._top_number in self._folders:
                try:
                    self._take(changes)
                except OSError:  # A new folder is one too many.
                    self._say("overflow", b"")
            write_all(1, "".join(self._lines).encode())
            self._lines.clear()

    def _read(self) -> list[_Change]:
        data, at, changes = os.read(self._fd, 1 << 16), 0, []
        while at < len(data):
            number, flags, cookie, size = memoryview(data)[at : at + 16].cast("i")
            changes.append((number, flags, cookie, data[at + 16 : at + 16 + size].rstrip(b"\0")))
            at += 16 + size
        return changes

    def _take(self, changes: list[_Change]) -> None:
        """Deals with the last change, and with the one before if the two are a rename."""
        number, flags, cookie, name = changes.pop()
        if flags & _OVERFLOW:
            self._say("overflow", b"")
            self._forget(b"")
            self._cover(b"", report=False)
        elif number == self._top_number and flags & (_DELETE_SELF | _MOVE_SELF | _IGNORED):
            self._say("remove", b"", _IS_FOLDER)
            del self._folders[number]
        elif flags & _IGNORED:
            self._folders.pop(number, None)
        elif number in self._folders and (name or number == self._top_number):
            path = os.path.join(self._folders[number], name)
            if flags & _MOVED_FROM and changes and changes[-1][2] == cookie:
                number, _, _, name = changes.pop()
                if number in self._folders:
                    self._rename(path, os.path.join(self._folders[number], name), flags)
                    return
            self._change(path, flags)

    def _change(self, path: bytes, flags: int) -> None:
        if not (flags & _CREATE and path in self._found):
            self._say(_KINDS.get(flags & sum(_KINDS), "write"), path, flags)
        self._found.discard(path)
        if not flags & _IS_FOLDER:
            return
        if flags & _MOVED_FROM:
            self._forget(path + b"/")
        elif flags & (_CREATE | _MOVED_TO):
            self._cover(path, report=True)
        elif flags & _ATTRIB and path not in self._folders.values():  # It may be readable now.
            self._cover(path, report=False)

    def _rename(self, old: bytes, new: bytes, flags: int) -> None:
        self._say("rename", new, flags, old)
        self._found -= {old, new}
        if flags & _IS_FOLDER:
            for number, path in self._folders.items():
                if (path + b"/").startswith(old + b"/"):
                    self._folders[number] = new + path[len(old) :]
            self._cover(new, report=True)  # It may have moved before it could be watched.

    def _forget(self, prefix: bytes) -> None:
        for number, path in list(self._folders.items()):
            if path and (path + b"/").startswith(prefix):
                del self._folders[number]
                linux.remove_watch(self._fd, number)

    def _cover(self, start: bytes, report: bool) -> None:
        """Watches a folder and all below it, by no link. With `report`, what is in one that was not
        watched is new: it came too soon for the kernel to tell of it."""
        pending = [start] if self._recursive else []
        while pending:
            folder = pending.pop()
            whole = os.path.join(self._top, folder).rstrip(b"/") or b"/"
            try:
                number = linux.add_watch(self._fd, whole, _WANTED)
                is_new = number not in self._folders
                if is_new and len(self._folders) >= MAX_FOLDERS:
                    linux.remove_watch(self._fd, number)
                    raise OSError(errno.ENOSPC, "there are too many folders")
                self._folders.setdefault(number, folder)
                with os.scandir(whole) as entries:
                    inside = [(each.name, each.is_dir(follow_symlinks=False)) for each in entries]
            except (FileNotFoundError, NotADirectoryError, PermissionError):
                continue
            for name, is_folder in sorted(inside):
                path = os.path.join(folder, name)
                if report and is_new:
                    self._found.add(path)
                    self._say("create", path, _IS_FOLDER * is_folder)
                if is_folder:
                    pending.append(path)

    def _say(self, kind: str, path: bytes, flags: int = 0, old: bytes = b"") -> None:
        if self._only and path and self._only not in (path, old):
            return
        fields = [f'"kind":"{kind}"', f'"path":{_text(path)}']
        fields.append(f'"is_directory":{"true" if flags & _IS_FOLDER else "false"}')
        if old:
            fields.append(f'"old_path":{_text(old)}')
        if [line := "{" + ",".join(fields) + "}\n"] != self._lines[-1:]:
            self._lines.append(line)


def _text(path: bytes) -> str:
    return '"' + (path or b".").decode(errors="backslashreplace").translate(_ESCAPES) + '"'
