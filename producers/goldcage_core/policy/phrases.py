"""Finds phrases in hostile text, in time that grows only with its length."""

from collections.abc import Iterable

from goldcage_core.errors import InvalidAction

MAX_WORK = 1 << 30
"""Bytes times phrases: each phrase costs one pass over the text."""
CHUNK = 1 << 16
"""Text is read a piece at a time, so that memory stays flat and other threads get their turn."""


def plain(text: bytes) -> bytes:
    """The text with ASCII letters in lower case, and each run of white space as one space."""
    return b" ".join((b"[" + text.lower() + b"]").split())[1:-1]


def find(phrases: Iterable[str], text: bytes) -> set[str]:
    """Those of `phrases` that `text` holds. Refuses a text that would take too long."""
    sought = {phrase: plain(phrase.encode()) for phrase in phrases}
    if len(text) * len(sought) > MAX_WORK:
        raise InvalidAction(
            f"the policy's text rules can search {MAX_WORK // len(sought):,} bytes, and the script "
            f"has {len(text):,}; send its data as a file"
        )
    overlap = max(map(len, sought.values()), default=0)
    found: set[str] = set()
    window = b""
    for start in range(0, len(text), CHUNK):
        if len(found) == len(sought):
            break
        window = plain(window[-overlap:] + text[start : start + CHUNK])
        found |= {each for each in sought.keys() - found if sought[each] in window}
    return found
