"""Turns the names in `--chown` and USER into numbers, by a stage's own accounts."""

from pathlib import Path

from goldcage_core.explain import quote
from goldcage_workers.images.files import USER, inside

Owner = tuple[int, int]
ROOT: Owner = (0, 0)

_MAX_BYTES = 16 << 20
_MAX_LINES = 100_000
"""Those after it stay as one."""
_MAX_ID = (1 << 31) - 1
_ALWAYS = {"root": 0, "sandbox": USER}
"""A sandbox knows these, whatever its image says."""


def owner_in(root: Path, text: str) -> Owner:
    """Reads USER or USER:GROUP. With no group, a name has its own, and a number the same number."""
    user, _, group = text.partition(":")
    uid, gid = _ids(root, "passwd", user)
    return uid, _ids(root, "group", group)[0] if group else gid


def lines_of(root: Path, table: str) -> list[bytes]:
    """Gives the lines of /etc/passwd or /etc/group."""
    if not (path := inside(root, f"/etc/{table}")).is_file():
        return []
    with path.open("rb") as file:
        return [line for line in file.read(_MAX_BYTES).split(b"\n", _MAX_LINES) if line]


def _ids(root: Path, table: str, name: str) -> Owner:
    if name.isascii() and name.isdigit():
        return _id(name), _id(name)
    for line in lines_of(root, table):
        fields = line.decode(errors="replace").split(":", 4)
        if fields[0] == name and len(fields) > 3:
            return _id(fields[2]), _id(fields[3 if table == "passwd" else 2])
    if name in _ALWAYS:
        return _ALWAYS[name], _ALWAYS[name]
    raise ValueError(f"/etc/{table} has no {quote(name)}; add it in a RUN, or give a number")


def _id(text: str) -> int:
    if not (text.isascii() and text.isdigit() and len(text) <= 10 and int(text) <= _MAX_ID):
        raise ValueError(f"a user or a group is a number from 0 to {_MAX_ID}")
    return int(text)
