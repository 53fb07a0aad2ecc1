"""A cell's displays and value, as the code interpreter's results."""

import base64
import json
from collections.abc import Iterator
from typing import Any

from goldcage import Display, Result

_FIELDS = {
    "text/plain": "text",
    "text/html": "html",
    "text/markdown": "markdown",
    "text/latex": "latex",
    "image/svg+xml": "svg",
    "image/png": "png",
    "image/jpeg": "jpeg",
    "application/pdf": "pdf",
    "application/json": "json",
    "application/javascript": "javascript",
}


def results_of(result: Result) -> Iterator[dict[str, Any]]:
    for index, display in enumerate(result.displays):
        if index != result.value_display:
            yield _fields(display) | {"is_main_result": False}
    if result.value is not None:
        own = {} if result.value_display is None else _fields(result.displays[result.value_display])
        yield own | {"text": _unquoted(result.value), "is_main_result": True}


def _fields(display: Display) -> dict[str, Any]:
    contents = {media_type: _content(display, media_type) for media_type in display}
    extra = {kind: content for kind, content in contents.items() if kind not in _FIELDS}
    known = {_FIELDS[kind]: content for kind, content in contents.items() if kind in _FIELDS}
    return known | ({"extra": extra} if extra else {})


def _content(display: Display, media_type: str) -> Any:
    if isinstance(content := display[media_type], bytes):
        return base64.b64encode(content).decode()
    try:
        json.dumps(content, allow_nan=False)
    except (ValueError, RecursionError):  # JavaScript could not read the line that held it.
        return display.raw[media_type].decode(errors="replace")
    return content


def _unquoted(value: str) -> str:
    """E2B shows a string without the quotes of its `repr`."""
    return value[1:-1] if len(value) > 1 and value[0] == value[-1] in "'\"" else value
