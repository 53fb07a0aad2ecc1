"""Finds a user in the action's own /etc/passwd and /etc/group, as Docker's --user does."""

import os

from .user import USER

USUAL_NAME = b"sandbox"
HOME = "/home/sandbox"
OWN_PROGRAMS = "/.local/bin"
"""Under a home. Where pip and npm put the programs of a user who is not root."""

_MAX_BYTES = 16 << 20
_MAX_GROUPS = 1000
_MAX_ID = (1 << 31) - 1


class Account:
    """Whom an action runs as."""

    def __init__(self, uid: int, gid: int, groups: list[int], name: bytes, home: bytes) -> None:
        self.ids = uid, gid, groups
        self.uid = uid
        self._name, self._home = name, home

    def __eq__(self, other: object) -> bool:
        return vars(self) == vars(other)

    def environment(self, usual: dict[bytes, bytes], images_home: bytes) -> dict[bytes, bytes]:
        """Turns the usual user's variables into this one's. An image's own HOME comes first."""
        if self is USUAL:
            return usual
        home, path = images_home or self._home, usual[b"PATH"].partition(b":")[2]
        if self.uid:
            path = home.rstrip(b"/") + OWN_PROGRAMS.encode() + b":" + path
        return usual | {b"HOME": home, b"USER": self._name, b"PATH": path}


USUAL = Account(USER, USER, [], USUAL_NAME, HOME.encode())


def find(given: bytes) -> Account:
    """Reads USER or USER:GROUP, with the view as the root folder. Raises `LookupError`."""
    user, _, group = given.partition(b":")
    known = [] if user == USUAL_NAME else _rows("/etc/passwd", 7)
    known.append(b"root:x:0:0::/root:".split(b":"))
    known.append([USUAL_NAME, b"x", b"%d" % USER, b"%d" % USER, b"", HOME.encode()])
    name, _, uid, gid, _, home, *_ = _row(known, user, "user") or (user, 0, user, b"0", 0, b"/")
    teams = _rows("/etc/group", 4)
    if group:
        gid, others = (_row(teams, group, "group") or (0, 0, group))[2], []
    else:
        others = [_id(row[2]) for row in teams if name in row[3].split(b",")]
    account = Account(_id(uid), _id(gid), others[:_MAX_GROUPS], name, home or b"/")
    return USUAL if account == USUAL else account


def names(uid: int, gid: int) -> tuple[bytes, bytes]:
    """Names a user and a group, with the view as the root folder. A number stands for no name."""

    def name(rows: list[list[bytes]], number: int) -> bytes:
        unlisted = {0: b"root", USER: USUAL_NAME}.get(number, b"%d" % number)
        return next((row[0] for row in rows if row[2] == b"%d" % number), unlisted)

    return name(_rows("/etc/passwd", 7), uid), name(_rows("/etc/group", 4), gid)


def _rows(path: str, fields: int) -> list[list[bytes]]:
    try:
        fd = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        try:
            lines = os.read(fd, _MAX_BYTES).replace(b"\0", b"").splitlines()
        finally:
            os.close(fd)
    except OSError:
        return []
    rows = (line.split(b":") for line in lines)
    return [row for row in rows if len(row) >= fields and row[2].isdigit()]


def _row(rows: list[list[bytes]], wanted: bytes, kind: str) -> list[bytes] | None:
    """A number needs no row."""
    found = next((row for row in rows if row[2 if wanted.isdigit() else 0] == wanted), None)
    if not (found or wanted.isdigit()):
        raise LookupError(f"the image has no {kind} {wanted.decode()!r}; add it, or give a number")
    return found


def _id(digits: bytes) -> int:
    if not digits.isdigit() or len(digits) > 10 or int(digits) > _MAX_ID:
        raise LookupError(f"a user or a group is a number from 0 to {_MAX_ID}")
    return int(digits)
