"""Bytes in JSON: a string where they are valid UTF-8, else `{"base64": "…"}`."""

import base64
from contextlib import suppress


def to_content(data: bytes, *, text: bool = True) -> str | dict[str, str]:
    if text:
        with suppress(UnicodeDecodeError):
            return data.decode()
    return {"base64": base64.b64encode(data).decode()}


def from_content(value: object) -> bytes:
    """Reads bytes from their JSON form.

    Raises ValueError for anything but bytes, text or the base64 form.
    """
    if isinstance(value, bytes | bytearray | memoryview):
        return bytes(value)
    if isinstance(value, str):
        try:
            return value.encode()
        except UnicodeEncodeError:
            raise ValueError("holds half of a surrogate pair; send it as bytes") from None
    if isinstance(value, dict) and list(value) == ["base64"] and isinstance(value["base64"], str):
        try:
            return base64.b64decode("".join(value["base64"].split()), validate=True)
        except ValueError:
            raise ValueError("is not valid base64") from None
    raise ValueError(f'must be text, bytes or {{"base64": "…"}}, not {type(value).__name__}')
