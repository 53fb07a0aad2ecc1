"""Gathers what a cell gives besides its streams: its value and figures, which are only bytes."""

import struct
from dataclasses import replace

from goldcage_core.contract.result import Cut
from goldcage_workers.agent_link.capped_stream import MAX_COUNT
from goldcage_workers.agent_link.channel import Broken
from goldcage_workers.agent_link.task import Outcome
from goldcage_workers.guest import protocol

_PNG = b"\x89PNG\r\n\x1a\n"
_OMITTED = struct.Struct(">QQQ")


class CellReport:
    """Takes one cell's frames of `protocol.CELL_KINDS`, within the limits."""

    def __init__(self) -> None:
        self._figures: list[bytearray] = []
        self._figure: bytearray | None = None
        self._figure_room = protocol.MAX_FIGURE_BYTES
        self._figures_begun = self._figures_unsent = 0
        self._value_cut: Cut | None = None
        self._value: str | None = None

    def hear(self, kind: int, payload: bytes) -> None:
        if kind == protocol.VALUE:
            self._value, self._value_cut = payload.decode(errors="replace"), None
        elif kind == protocol.OMITTED and len(payload) == _OMITTED.size:
            offset, size, self._figures_unsent = _OMITTED.unpack(payload)
            if size and self._value and offset <= protocol.MAX_PAYLOAD:
                self._value_cut = Cut(offset=offset, size=min(size, MAX_COUNT))
        elif kind in (protocol.FIGURE, protocol.DATA):
            self._draw(kind == protocol.FIGURE, payload)
        else:
            raise Broken("the sandbox broke the protocol")

    def added_to(self, outcome: Outcome, *, exited: bool) -> Outcome:
        """There are no figures without the cell's exit, as the last might not be whole."""
        figures = tuple(map(bytes, self._figures)) if exited else ()
        dropped = self._figures_begun + self._figures_unsent - len(figures)
        return replace(
            outcome,
            cuts={**outcome.cuts, **({"value": self._value_cut} if self._value_cut else {})},
            value=self._value,
            figures=figures,
            figures_dropped=min(dropped, MAX_COUNT),
        )

    def _draw(self, first: bool, data: bytes) -> None:
        """Drops a figure that is past the limits, or that no viewer would take for a PNG."""
        if first:
            self._figures_begun += 1
            self._figure = None
            if data.startswith(_PNG) and len(self._figures) < protocol.MAX_FIGURES:
                self._figure = bytearray()
                self._figures.append(self._figure)
        if self._figure is None:
            return
        self._figure_room -= len(data)
        if self._figure_room >= 0:
            self._figure += data
        else:
            self._figures.pop()
            self._figure = None
