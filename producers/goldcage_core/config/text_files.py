"""Reads text as people save it. This is the one place where saved bytes become text."""

import io
import json
from pathlib import Path
from typing import IO, Any

from goldcage_core.errors import ConfigError

MAX_BYTES = 1 << 20
_TELLING_BYTES = 4


def read_bytes(path: Path) -> bytes:
    """Reads a small file that a person wrote, such as a policy."""
    try:
        with path.open("rb") as file:
            raw = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}") from None
    if len(raw) > MAX_BYTES:
        raise ConfigError(f"{path} is larger than 1 MiB; is it the right file?")
    return raw


def encoding_of(raw: bytes) -> str:
    """Names the codec for text that starts so: UTF-8, 16 or 32, with or without a BOM."""
    return json.detect_encoding(raw)


def decode(raw: bytes, errors: str = "strict") -> str:
    """Turns saved bytes into text, without any BOM."""
    return raw.decode(encoding_of(raw), errors)


def as_text(raw: bytes) -> str:
    """Turns saved bytes into text whose lines all end in a line feed."""
    return io.StringIO(decode(raw), newline=None).read()


def ascii_only(raw: bytes) -> str:
    """Keeps the ASCII of saved text. That needs no encoding, so parts saved apart may be joined."""
    return raw.replace(b"\0", b"").decode("ascii", "ignore")


def open_text(source: IO[bytes]) -> IO[str]:
    """Does what `as_text` does to a stream of any length, which may be a pipe.

    What is no character comes through as a lone surrogate, so that its line can be named.
    """
    encoding = encoding_of(head := source.read(_TELLING_BYTES))
    errors = "surrogateescape" if encoding.startswith("utf-8") else "surrogatepass"
    return io.TextIOWrapper(io.BufferedReader(_Rejoined(head, source)), encoding, errors)


class _Rejoined(io.RawIOBase):
    """A stream with the bytes that were read off its front put back."""

    def __init__(self, head: bytes, rest: IO[bytes]) -> None:
        self._head, self._rest = io.BytesIO(head), rest

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._head.read(len(buffer)) or self._rest.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)
