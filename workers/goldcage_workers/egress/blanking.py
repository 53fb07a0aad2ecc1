"""Overwrites secrets with asterisks, in the spellings in which servers commonly echo them."""

import base64
import html
import json
from collections.abc import Iterable, Iterator
from typing import NamedTuple
from urllib.parse import quote, quote_plus

_SHORTEST_SPELLING = 6
"""A shorter encoded form would turn up in innocent text."""


class _Spelling(NamedTuple):
    """One encoded form of a secret."""

    text: bytes
    before: int = 0
    after: int = 0
    """In base64, a neighbouring character may hold some of the secret's bits."""


class Blanker:
    """Overwrites secrets in a reply. It keeps every length as it was, so the framing stays true."""

    def __init__(self, values: Iterable[bytes]) -> None:
        self._spellings = {each for value in values for each in _spellings(value)}
        self._reach = max(len(each.text) for each in self._spellings) + 1

    def whole(self, data: bytes) -> bytes:
        return b"".join(self.stream([data]))

    def stream(self, pieces: Iterable[bytes]) -> Iterator[bytes]:
        """Yields the pieces with secrets overwritten.

        It holds back the end of an unfinished line, where a secret may have begun.

        How much is held must not depend on whether it looks like a secret's beginning. An
        action that can make a server stall mid-line could then guess a value byte by byte.
        """
        raw, shown = b"", bytearray()
        for piece in pieces:
            raw += piece
            shown += piece
            for text, before, after in self._spellings:
                at = -1
                while (at := raw.find(text, at + 1)) >= 0:
                    start, end = max(at - before, 0), min(at + len(text) + after, len(raw))
                    shown[start:end] = b"*" * (end - start)
            cut = max(len(raw) - self._reach, raw.rfind(b"\n") + 1, raw.rfind(b"\r") + 1)
            if cut:
                yield bytes(shown[:cut])
                raw, shown = raw[cut:], shown[cut:]
        if shown:
            yield bytes(shown)


def _spellings(value: bytes) -> Iterator[_Spelling]:
    yield _Spelling(value)
    text = value.decode(errors="replace")
    in_json = json.dumps(text)[1:-1]
    escaped = (
        *(quote(value), quote(value, safe=""), quote_plus(value)),
        *(in_json, in_json.replace("/", "\\/"), json.dumps(text, ensure_ascii=False)[1:-1]),
        json.dumps(value.decode("latin-1"))[1:-1],  # How WSGI servers read a header.
        *(html.escape(text), value.hex(), value.hex().upper()),
    )
    found = [_Spelling(each.encode()) for each in escaped]
    for encode in base64.b64encode, base64.urlsafe_b64encode:
        for offset in range(3):
            first, before = divmod(offset * 8, 6)
            last, after = divmod((offset + len(value)) * 8, 6)
            middle = encode(bytes(offset) + value)[first + bool(before) : last]
            found.append(_Spelling(middle, bool(before), bool(after)))
    yield from (each for each in found if len(each.text) >= _SHORTEST_SPELLING)
