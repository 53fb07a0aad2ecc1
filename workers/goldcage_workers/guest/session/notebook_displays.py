"""Takes what IPython displays into a cell's outputs."""

# IPython is the image's, of whatever release, and is only partly typed.
# mypy: allow-untyped-calls, disable-error-code="union-attr"

from __future__ import annotations

import base64
import json
import re
import sys

from IPython.core.displayhook import DisplayHook
from IPython.core.displaypub import DisplayPublisher
from IPython.core.formatters import DisplayFormatter

from .notebook_outputs import PNG, Shown

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

KEPT_VALUES = 3
"""As many as `_`, `__` and `___` hold anyway."""
MAX_TYPES = 16
MEDIA_TYPE = r"[A-Za-z0-9][\w.+-]{0,126}/[A-Za-z0-9][\w.+-]{0,126}"
BINARY = r"(image|audio|video|font)/(?!.*\+(xml|json)$).*|application/(pdf|octet-stream|zip)"


class Formatter(DisplayFormatter):
    """Notes which PNG is a matplotlib figure's."""

    drawn: tuple[object, object] = (None, None)
    """The last figure, and its PNG."""

    def format(self, obj: Any, include: Any = None, exclude: Any = None) -> Any:
        data, metadata = super().format(obj, include, exclude)
        figure = getattr(sys.modules.get("matplotlib.figure"), "Figure", None)
        if isinstance(figure, type) and issubclass(type(obj), figure):
            # IPython draws none without the inline backend, nor one that has no axes.
            if list(data) == ["text/plain"] and not (include or exclude):
                png = self.parent.cells.outputs.draw(obj)
                data = {**data, PNG: png} if png else {}
            self.drawn = obj, data.get(PNG)
        return data, metadata


class Publisher(DisplayPublisher):
    """Serves `display`, `update_display` and `clear_output`."""

    def publish(
        self,
        data: Any,
        metadata: Any = None,
        source: Any = None,
        *,
        transient: Any = None,
        update: bool = False,
        **_: Any,
    ) -> None:
        self._validate_data(data, metadata)
        outputs, formatter = self.shell.cells.outputs, self.shell.display_formatter
        (figure, png), formatter.drawn = formatter.drawn, (None, None)
        try:
            if len(data) > MAX_TYPES:
                raise ValueError(f"it has more than {MAX_TYPES} media types")
            contents = {name: _encoded(name, content) for name, content in data.items()}
        except (TypeError, ValueError, RecursionError) as error:
            outputs.refuse(error)
            return
        if contents:
            shown = Shown(contents, figure if data.get(PNG) is png else None)
            shown.id = (transient or {}).get("display_id")
            outputs.add(shown, update)

    def clear_output(self, wait: bool = False) -> None:
        self.shell.cells.outputs.clear(wait)


class ValueHook(DisplayHook):
    """Takes a cell's value as its `repr`, and as a display too if it has a richer form."""

    def compute_format_data(self, result: Any) -> Any:
        outputs = self.shell.cells.outputs
        earlier, outputs.value = outputs.value, repr(result)
        outputs.value_display = None
        if earlier is not None and not self._displayed:  # IPython is set to show every value.
            self.shell.display_pub.publish({"text/plain": earlier})
        data, metadata = super().compute_format_data(result)
        self._displayed: bool = list(data) != ["text/plain"]
        return (data if self._displayed else {}), metadata

    def write_format_data(self, format_dict: Any, md_dict: Any = None) -> None:
        outputs = self.shell.cells.outputs
        outputs.latest = None
        self.shell.display_pub.publish(format_dict, md_dict)
        outputs.value_display = outputs.latest

    def update_user_ns(self, result: Any) -> None:
        """IPython would keep a thousand values alive, and fail once a cell had removed `_oh`."""
        names = self.shell.user_ns
        values = names["_oh"] = self.shell.history_manager.output_hist
        super().update_user_ns(result)
        for count in list(values)[:-KEPT_VALUES]:
            value, name = values.pop(count), f"_{count}"
            self.shell.user_ns_hidden.pop(name, None)
            if name in names and names[name] is value:
                del names[name]

    def start_displayhook(self) -> None:
        """A step has no prompts, and nothing around its value."""

    write_output_prompt = finish_displayhook = start_displayhook

    def log_output(self, format_dict: Any) -> None:
        """IPython would keep every picture in memory."""


def _encoded(media_type: str, content: Any) -> bytes:
    if not re.fullmatch(MEDIA_TYPE, media_type, re.ASCII):
        raise ValueError(f"{media_type[:100]!r} is not a media type")
    if isinstance(content, (bytes, bytearray)):
        return bytes(content)
    if media_type.endswith(("/json", "+json")) or not isinstance(content, str):
        return json.dumps(content, default=_for_json, separators=(",", ":")).encode()
    if re.fullmatch(BINARY, media_type):
        return base64.b64decode(content)
    return content.encode(errors="backslashreplace")


def _for_json(value: Any) -> Any:
    """Takes what Jupyter takes beyond JSON's own types."""
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    for method in "isoformat", "tolist":
        if hasattr(value, method):
            return getattr(value, method)()
    if hasattr(value, "__iter__"):
        return list(value)
    raise TypeError(f"JSON cannot hold a {type(value).__name__}")
