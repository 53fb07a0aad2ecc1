"""Tells a raster image by its bytes. Its name says nothing, and SVG is never one."""

import struct
from typing import NamedTuple

MEDIA_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")
MAX_BYTES = 8 << 20
MAX_PIXELS = 25_000_000
"""A small file can unpack to more than a browser survives."""
HEAD = 256 << 10
"""The size must be stated within this many bytes."""

_JPEG_FRAMES = (0xC0, 0xC1, 0xC2)  # The kinds that browsers decode.


class Raster(NamedTuple):
    """An image's type and size."""

    media_type: str
    width: int
    height: int


def sniff(data: bytes) -> Raster | None:
    """Tells what a file that starts with `data` is, if it is fit to be shown."""
    try:
        found = _read(data[:HEAD])
    except struct.error:
        return None
    return found if found and 0 < found.width * found.height <= MAX_PIXELS else None


def _read(data: bytes) -> Raster | None:
    if data.startswith(b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"):
        return Raster("image/png", *struct.unpack_from(">II", data, 16))
    if data.startswith((b"GIF87a", b"GIF89a")):
        return Raster("image/gif", *struct.unpack_from("<HH", data, 6))
    if data.startswith(b"\xff\xd8\xff"):
        return Raster("image/jpeg", *_jpeg_size(data))
    if data.startswith(b"RIFF") and data[8:12] == b"WEBP":
        return Raster("image/webp", *_webp_size(data))
    return None


def _jpeg_size(data: bytes) -> tuple[int, int]:
    at = 2
    for _ in range(256):
        lead, marker, length = struct.unpack_from(">BBH", data, at)
        if lead != 0xFF:
            break
        if marker in _JPEG_FRAMES:
            height, width = struct.unpack_from(">HH", data, at + 5)
            return width, height
        # Only tables, comments and metadata are skipped alike by every decoder.
        if marker not in (0xC4, 0xDB, 0xDD, 0xFE) and not 0xE0 <= marker <= 0xEF:
            break
        at += 2 + length
    return 0, 0


def _webp_size(data: bytes) -> tuple[int, int]:
    match data[12:16]:
        case b"VP8 ":
            width, height = struct.unpack_from("<HH", data, 26)
            return width & 0x3FFF, height & 0x3FFF
        case b"VP8L":
            (bits,) = struct.unpack_from("<I", data, 21)
            return (bits & 0x3FFF) + 1, (bits >> 14 & 0x3FFF) + 1
        case b"VP8X":
            width, height = struct.unpack_from("3s3s", data, 24)
            return int.from_bytes(width, "little") + 1, int.from_bytes(height, "little") + 1
    return 0, 0
