"""A file's extended attributes, as a write gives them. No message here quotes a value."""

import json
from collections.abc import Mapping

from goldcage_core.errors import InvalidAction
from goldcage_core.explain import quote

HEADER = "Goldcage-Attributes"
"""Holds them in a request. Proxies log a query, and seldom a header."""
PREFIX = "user."
MAX_ATTRIBUTES = 128
MAX_NAME_BYTES = 255
MAX_BYTES = 4096
"""For a file's names and values together."""


def checked_attributes(given: object) -> dict[str, str]:
    if not isinstance(given, Mapping):
        raise _refused("must map names to text, as in {'user.author': 'Ada'}")
    if len(given) > MAX_ATTRIBUTES:
        raise _refused(f"are too many; the limit is {MAX_ATTRIBUTES}")
    if sum(_size(name, value) for name, value in given.items()) > MAX_BYTES:
        raise _refused(f"are too large; names and values may hold {MAX_BYTES} bytes together")
    return dict(given)


def to_json(attributes: Mapping[str, str]) -> str:
    """Gives printable ASCII, which is the same for equal attributes."""
    return json.dumps(dict(attributes), sort_keys=True, separators=(",", ":"))


def from_json(text: bytes) -> dict[str, str]:
    try:
        given = json.loads(text)
    except (ValueError, RecursionError):
        raise _refused('must be a JSON object, such as {"user.author": "Ada"}') from None
    return checked_attributes(given)


def _size(name: object, value: object) -> int:
    if not (isinstance(name, str) and name.startswith(PREFIX) and name != PREFIX) or "\0" in name:
        raise _refused(f"{quote(name)} is not a name in `{PREFIX}`, such as 'user.author'")
    if not isinstance(value, str):
        raise _refused(f"the value of {quote(name)} must be text, not {type(value).__name__}")
    try:
        sizes = len(name.encode()), len(value.encode())
    except UnicodeEncodeError:
        raise _refused(f"{quote(name)} or its value is not valid UTF-8") from None
    if sizes[0] > MAX_NAME_BYTES:
        raise _refused(f"{quote(name)} is too long; the limit is {MAX_NAME_BYTES} bytes")
    return sum(sizes)


def _refused(problem: str) -> InvalidAction:
    return InvalidAction(problem, field="attributes")
