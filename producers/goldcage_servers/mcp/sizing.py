"""Fits what a sandbox wrote into a model's context."""

import re
from collections.abc import Sequence

from goldcage_servers.mcp.screen import drawn

IMAGE_BYTES = 550_000
"""For all of a reply's images. The official client drops an HTTP reply that is over 1 MiB."""
MAX_IMAGES = 8
MAX_READ = 8 << 20

# Control characters but tab and the line endings, marks that reorder text, and invisible tags.
_UNSEEN = re.compile(
    "[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069"
    "\ud800-\udfff\U000e0000-\U000e007f]"
)
_IMAGES = {
    rb"\x89PNG\r\n\x1a\n": "image/png",
    rb"\xff\xd8\xff": "image/jpeg",
    rb"GIF8[79]a": "image/gif",
    rb"(?s)RIFF....WEBP": "image/webp",
}


def visible(text: str) -> str:
    """The text, with what a person reading along would not see spelt out, as in `\\x1b`."""
    return _UNSEEN.sub(lambda found: ascii(found[0])[1:-1], text)


def plain(output: str) -> str:
    """A program's output, as its last redraw left it, and without its colours."""
    return visible(drawn(output))


def shares(sizes: Sequence[int], total: int) -> list[int]:
    """Splits `total` evenly. What a short text does not need goes to the longer ones."""
    given = [0] * len(sizes)
    for done, index in enumerate(sorted(range(len(sizes)), key=sizes.__getitem__)):
        given[index] = min(sizes[index], total // (len(sizes) - done))
        total -= given[index]
    return given


def clip(text: str, size: int, hint: str) -> str:
    """At most `size` characters of the text's head and tail, around a note of what is missing."""
    if len(text) <= size:
        return text
    head, tail = text[: size // 2], text[len(text) - size // 2 :]
    # Whole lines, unless that would cost too much.
    if (end := head.rfind("\n")) > len(head) * 0.8:
        head = head[:end]
    if 0 <= (start := tail.find("\n")) < len(tail) * 0.2:
        tail = tail[start + 1 :]
    missing = len(text) - len(head) - len(tail)
    return f"{head}\n[... {missing:,} characters left out. {hint} ...]\n{tail}"


def page(text: str, offset: int, size: int) -> tuple[str, int]:
    """The text from `offset`, made visible, in `size` characters; and where the rest starts."""
    piece = text[offset : offset + size]
    while len(shown := visible(piece)) > size:
        piece = piece[: max(1, len(piece) * size // len(shown))]
    return shown, offset + len(piece)


def image_type(data: bytes) -> str | None:
    """The media type of a raster image that models read, or None. An SVG is text."""
    return next((name for start, name in _IMAGES.items() if re.match(start, data)), None)
