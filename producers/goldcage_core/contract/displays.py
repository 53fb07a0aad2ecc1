"""A cell's rich outputs, and the fixed layout in which they leave a sandbox and are stored.

A display is a row of entries. Each is the length of its media type in one byte, a figure's number
in one, the length of its content in four, and then the type and the content. Figures count from 1,
and an entry that names one has no content of its own, so that no PNG is kept twice.
"""

import json
import re
import struct
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from goldcage_core.contract.json_bytes import to_content
from goldcage_core.errors import GoldcageError

MAX_DISPLAYS = 1000
"""Of a cell, besides one for each of its figures."""
MAX_DISPLAY_BYTES = 8 << 20
"""For a cell's displays and figures together, as they are stored."""
FOR_CAPTIONS = 4096
"""Bytes more, for the displays of figures that take all of that."""
MAX_TYPES = 16
"""In one display."""
OVERHEAD = 5
"""The most bytes that storing adds to each."""
FORMAT = 1
PNG = "image/png"
MEDIA_TYPE = r"[A-Za-z0-9][\w.+-]{0,126}/[A-Za-z0-9][\w.+-]{0,126}"
BINARY = r"(image|audio|video|font)/(?!.*\+(xml|json)$).*|application/(pdf|octet-stream|zip)"

_ENTRY = struct.Struct(">BBI")
_LENGTH = struct.Struct(">I")


class Display(Mapping[str, Any]):
    """One rich output, by media type: text, parsed JSON, or else bytes.

    It is the sandbox's work, so it is decoded only when it is read, and never by the fleet.
    """

    def __init__(self, contents: Mapping[str, bytes]) -> None:
        self.raw = dict(contents)
        """Each content as bytes. Text and JSON are in UTF-8."""

    def __getitem__(self, media_type: str) -> Any:
        data = self.raw[media_type]
        if _is_binary(media_type):
            return data
        try:
            text = data.decode(errors="replace" if media_type.startswith("text/") else "strict")
        except UnicodeDecodeError:
            return data
        try:
            return json.loads(text) if _is_json(media_type) else text
        except (ValueError, RecursionError):
            return text

    def __contains__(self, media_type: object) -> bool:
        return media_type in self.raw

    def __iter__(self) -> Iterator[str]:
        return iter(self.raw)

    def __len__(self) -> int:
        return len(self.raw)

    def __repr__(self) -> str:
        return f"Display({list(self)!r})"

    def to_json(self) -> dict[str, str | dict[str, str]]:
        """Gives binary types as base64, and the others, JSON too, as their text."""
        return {
            name: to_content(data, text=not _is_binary(name)) for name, data in self.raw.items()
        }


def _is_json(media_type: str) -> bool:
    return media_type.endswith(("/json", "+json"))


def _is_binary(media_type: str) -> bool:
    return bool(re.fullmatch(BINARY, media_type))


def unpack(packed: bytes, figures: Sequence[bytes]) -> Display:
    """Reads one display. Raises ValueError if it is not in the layout."""
    contents: dict[str, bytes] = {}
    at = 0
    while at + _ENTRY.size <= len(packed) and len(contents) < MAX_TYPES:
        length, figure, size = _ENTRY.unpack_from(packed, at)
        start = at + _ENTRY.size + length
        name, at = packed[start - length : start].decode("ascii"), start + size
        if not re.fullmatch(MEDIA_TYPE, name) or name in contents:
            raise ValueError("a display has a bad media type")
        if figure and (figure > len(figures) or size or name != PNG):
            raise ValueError("a display names a figure that there is not")
        contents[name] = figures[figure - 1] if figure else packed[start:at]
    if at != len(packed) or not contents:
        raise ValueError("a display is not whole")
    return Display(contents)


def stored_form(packed: Iterable[bytes]) -> bytes:
    """Joins a cell's displays: the format's version, then each one after its length."""
    return bytes([FORMAT]) + b"".join(_LENGTH.pack(len(each)) + each for each in packed)


def from_stored(stored: bytes, figures: Sequence[bytes]) -> tuple[Display, ...]:
    """Reads a cell's displays. An earlier release stored none, but may have stored figures."""
    if not stored:
        return tuple(Display({PNG: figure}) for figure in figures)
    if stored[0] > FORMAT:
        raise GoldcageError("this job's displays were made by a newer Goldcage; upgrade this one")
    found, at = [], 1
    while at < len(stored):
        start = at + _LENGTH.size
        at = start + _LENGTH.unpack_from(stored, at)[0]
        found.append(unpack(stored[start:at], figures))
    return tuple(found)
