"""Reads what an agent says of a path, or of all that is under a folder, and believes none of it."""

import struct
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime, timedelta

from goldcage_core.contract.attributes import PREFIX
from goldcage_core.contract.file_stat import FileStat
from goldcage_core.contract.operations import Walk
from goldcage_workers.agent_link.channel import Broken
from goldcage_workers.guest import protocol

_STAT = struct.Struct(">BHIIQqI")
"""The kind, mode, user, group and size, and the time's seconds and nanoseconds. Then come the path,
the two names, a link's target, and each attribute's name and value in hex, with NULs between."""
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_SECONDS = (-62_135_596_800, 253_402_300_799)
"""The years 1 to 9999. A file may claim any other."""


def described(payload: bytes, folder: str = "") -> FileStat:
    """Reads one description. `folder` goes before its path."""
    try:
        kind, mode, uid, gid, size, seconds, nanoseconds = _STAT.unpack_from(payload)
        texts = payload[_STAT.size :].split(b"\0")
        path, owner, group, target = map(text_of, texts[:4])
        seconds = min(max(seconds, _SECONDS[0]), _SECONDS[1])
        return FileStat(
            path=folder + path,
            kind=protocol.ENTRY_KINDS[kind],
            size=size,
            mode=f"{mode & 0o7777:03o}",
            uid=uid,
            gid=gid,
            owner=owner,
            group=group,
            modified=_EPOCH + timedelta(seconds=seconds, microseconds=nanoseconds % 10**9 // 1000),
            target=target or None,
            attributes=_attributes(texts[4:]),
        )
    except (struct.error, ValueError, IndexError):
        raise Broken("the sandbox described what no file could be") from None


def walked(payloads: Iterable[bytes], walk: Walk, cwd: str) -> Iterator[FileStat]:
    """Reads a walk's entries. Each must come in its order, and lie in a folder that came before."""
    whole = walk.path if walk.path.startswith("/") else f"{cwd}/{walk.path}"
    # A `..` stays, as after a link it does not undo the name before it.
    top = "/" + "".join(f"{part}/" for part in whole.split("/") if part not in ("", "."))
    last: list[bytes] = []
    folders: list[bytes] = []
    for count, payload in enumerate(payloads):
        entry = described(payload, top)
        *above, name = parts = payload[_STAT.size :].partition(b"\0")[0].split(b"/")
        in_place = parts > last and above == folders[: len(above)] and len(parts) <= walk.depth
        if count == protocol.MAX_FILES or not (in_place and is_a_name(name)):
            raise Broken("the sandbox listed what no folder could hold")
        last, folders = parts, parts if entry.kind == "directory" else above
        yield entry


def is_a_name(name: bytes) -> bool:
    plain = name not in (b"", b".", b"..") and b"/" not in name and b"\0" not in name
    return plain and len(name) <= 255


def text_of(raw: bytes) -> str:
    return raw.decode(errors="backslashreplace")


def _attributes(texts: list[bytes]) -> dict[str, str]:
    if len(texts) > 2 * protocol.MAX_ATTRIBUTES:
        raise ValueError("too many attributes")
    names, values = texts[::2], [bytes.fromhex(value.decode()) for value in texts[1::2]]
    if sum(map(len, (*names, *values))) > protocol.MAX_ATTRIBUTE_BYTES:
        raise ValueError("too much in attributes")
    if not all(name.startswith(PREFIX.encode()) for name in names):
        raise ValueError("not a user's attribute")
    return dict(zip(map(text_of, names), map(text_of, values), strict=True))
