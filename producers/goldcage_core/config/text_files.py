"""Reads text files however an editor saved them."""

import codecs
from pathlib import Path

from goldcage_core.errors import ConfigError

MAX_BYTES = 1 << 20


def read_bytes(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            raw = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}") from None
    if len(raw) > MAX_BYTES:
        raise ConfigError(f"{path} is larger than 1 MiB; is it the right file?")
    return raw


def decode(raw: bytes, errors: str = "strict") -> str:
    """UTF-8, with or without a BOM, or UTF-16 with one."""
    wide = raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return raw.decode("utf-16" if wide else "utf-8-sig", errors)


def as_text(raw: bytes) -> str:
    """Decoded, with one kind of line ending."""
    return decode(raw).replace("\r\n", "\n").replace("\r", "\n")
