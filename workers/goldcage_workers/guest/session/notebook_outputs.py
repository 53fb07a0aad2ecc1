"""Gathers what a cell gives besides its streams, within the limits, and makes frames of it."""

from __future__ import annotations

import io
import sys

from .notebook_errors import say

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

DATA, VALUE, FIGURE, OMITTED, DISPLAY, EXCEPTION, VALUE_DISPLAY = 7, 25, 26, 31, 49, 50, 51
MAX_PAYLOAD = 1 << 16
MAX_FIGURES, MAX_FIGURE_BYTES = 16, 8 << 20
MAX_DISPLAYS, MAX_DISPLAY_BYTES = 1000, 8 << 20
FOR_CAPTIONS = 4096
"""Bytes past the displays' limit, for those of figures that take all of it."""
PNG = "image/png"

_EXCEPTION_BYTES = (256, 16_000, 48_000)
"""For its name, message and traceback, which share a frame."""


class Shown:
    """One display. `figure` is the matplotlib figure that its PNG was drawn from, if any."""

    def __init__(self, contents: dict[str, bytes], figure: object = None) -> None:
        self.id: object = None
        self.contents = dict(contents)
        self.drawing = (figure, self.contents.pop(PNG)) if figure and PNG in contents else None
        self.size = 32 + sum(6 + len(name) + len(data) for name, data in self.contents.items())

    def packed(self, drawings: list[tuple[object, bytes]]) -> bytes:
        """Lays it out as `contract.displays` reads it."""
        entries = [(name, 0, data) for name, data in self.contents.items()]
        if self.drawing:
            entries.append((PNG, drawings.index(self.drawing) + 1, b""))
        return b"".join(
            bytes([len(name), figure]) + len(data).to_bytes(4, "big") + name.encode() + data
            for name, figure, data in entries
        )


class Outputs:
    """Holds the running cell's outputs. What is displayed between cells goes with the next."""

    def __init__(self) -> None:
        self.value: str | None = None
        self.latest: Shown | None = None
        """The last that was added, whether or not it was kept."""
        self.value_display: Shown | None = None
        self.exception: tuple[str, str, str] | None = None
        self.clear()

    def clear(self, wait: bool = False) -> None:
        """Removes the displays so far; with `wait`, only once there is another."""
        self._clearing = wait
        if not wait:
            self._shown: list[Shown] = []
            self._figures_over = self._others_over = self._undrawn = self._unfit = 0

    def add(self, new: Shown, update: bool = False) -> None:
        """Keeps a display. An update of one that an earlier cell showed is kept as a new one."""
        self.latest = new
        if self._clearing and not update:
            self.clear()
        if update and any(each.id == new.id for each in self._shown):
            shown = [new if each.id == new.id else each for each in self._shown]
        elif new.drawing or len(self._shown) < MAX_DISPLAYS + MAX_FIGURES:
            shown = [*self._shown, new]
        else:
            self._others_over += 1
            return
        wanted = len(shown)
        if new.drawing and new.drawing not in _drawings(self._shown):
            others = [each for each in shown if not each.drawing]
            if _fit([each for each in shown if each.drawing]):
                while not _fit(shown):  # A figure comes before any other display.
                    shown.remove(others.pop())
        if _fit(shown):
            self._shown = shown
            self._others_over += wanted - len(shown)
        elif new.drawing and new.drawing not in _drawings(self._shown):
            self._figures_over += 1
        else:
            self._others_over += 1

    def refuse(self, why: object) -> None:
        say(f"a display was left out: {why}")
        self._unfit += 1

    def draw(self, figure: Any) -> bytes | None:
        png = io.BytesIO()
        try:
            figure.savefig(png, format="png", bbox_inches="tight")
        except Exception as error:
            say(f"figure {getattr(figure, 'number', 1)} could not be drawn: {error!r}")
            self._undrawn += 1
            return None
        return png.getvalue()

    def hook_show(self, _pyplot: object) -> None:
        manager = sys.modules["matplotlib.backend_bases"].FigureManagerBase
        manager.show = lambda shown: self._render([shown.num])

    def finish(self) -> None:
        """Renders the figures that are still open, and tells of what was past the limits."""
        self._render()
        if self._figures_over:
            limit = f"{MAX_FIGURES} figures, of {MAX_FIGURE_BYTES >> 20} MiB together"
            say(f"{self._figures_over} left out: a step returns at most {limit}")
        if self._others_over:
            limit = f"{MAX_DISPLAYS:,} displays, of {MAX_DISPLAY_BYTES >> 20} MiB with its figures"
            say(f"{self._others_over} left out: a step returns at most {limit}")

    def _render(self, numbers: list[int] | None = None) -> None:
        pyplot = sys.modules.get("matplotlib.pyplot")
        if not hasattr(pyplot, "get_fignums"):
            return
        assert pyplot
        for number in numbers or pyplot.get_fignums():
            figure = pyplot.figure(number)
            pyplot.close(figure)
            if len(_drawings(self._shown)) >= MAX_FIGURES and not self._clearing:
                self._figures_over += 1
            elif png := self.draw(figure):
                caption = repr(figure)[:100].encode(errors="replace")
                self.add(Shown({"text/plain": caption, PNG: png}, figure))

    def frames(self) -> Iterator[tuple[int, bytes]]:
        """Gives all that it holds, and starts afresh."""
        value, exception, shown = self.value, self.exception, self._shown
        figures_dropped = self._figures_over + self._undrawn
        displays_dropped = figures_dropped + self._others_over + self._unfit
        of_the_value = self.value_display
        self.value = self.exception = self.latest = self.value_display = None
        self.clear()

        offset = cut = 0
        if value is not None:
            kept, offset, cut = _without_middle(value, MAX_PAYLOAD)
            yield VALUE, kept
        if exception:
            parts = [kept for kept, _, _ in map(_without_middle, exception, _EXCEPTION_BYTES)]
            yield EXCEPTION, b"".join([*(len(each).to_bytes(2, "big") for each in parts), *parts])
        drawings = _drawings(shown)
        for _, png in drawings:
            yield from _pieces(FIGURE, png)
        for each in shown:
            yield from _pieces(DISPLAY, each.packed(drawings))
            if each is of_the_value:
                yield VALUE_DISPLAY, b""
        if cut or displays_dropped:
            counts = offset, cut, figures_dropped, displays_dropped
            yield OMITTED, b"".join(count.to_bytes(8, "big") for count in counts)


def _fit(shown: list[Shown]) -> bool:
    drawings = _drawings(shown)
    drawn = sum(len(png) for _, png in drawings)
    repeated = sum(len(each.drawing[1]) for each in shown if each.drawing) - drawn
    size = sum(each.size for each in shown)
    return (
        len(drawings) <= MAX_FIGURES
        and drawn <= MAX_FIGURE_BYTES
        and len(shown) - len(drawings) <= MAX_DISPLAYS
        and size + repeated <= MAX_DISPLAY_BYTES
        and size + drawn <= MAX_DISPLAY_BYTES + FOR_CAPTIONS
    )


def _drawings(shown: list[Shown]) -> list[tuple[object, bytes]]:
    """A figure that is shown twice, unchanged, is one figure."""
    return list(dict.fromkeys(each.drawing for each in shown if each.drawing)) if shown else []


def _pieces(kind: int, data: bytes) -> Iterator[tuple[int, bytes]]:
    for at in range(0, len(data), MAX_PAYLOAD):
        yield DATA if at else kind, data[at : at + MAX_PAYLOAD]


def _without_middle(text: str, most: int) -> tuple[bytes, int, int]:
    """Gives what is kept, with where it was cut and by how much."""
    data = text.encode(errors="backslashreplace")
    if len(data) <= most:
        return data, 0, 0
    half = most // 2 - 8
    head, tail = (end.decode(errors="ignore").encode() for end in (data[:half], data[-half:]))
    return head + b" ... " + tail, len(head), len(data) - len(head) - len(tail)
