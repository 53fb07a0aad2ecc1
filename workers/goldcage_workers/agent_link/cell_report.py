"""Gathers what a cell gives besides its streams: its value, exception, figures and displays."""

import struct
from contextlib import suppress
from dataclasses import replace

from goldcage_core.contract import displays
from goldcage_core.contract.result import Cut, ExceptionInfo
from goldcage_workers.agent_link.capped_stream import MAX_COUNT
from goldcage_workers.agent_link.carrying import CellState, CollectedState
from goldcage_workers.agent_link.channel import Broken
from goldcage_workers.agent_link.task import Outcome
from goldcage_workers.guest import protocol

_PNG = b"\x89PNG\r\n\x1a\n"
_OMITTED = struct.Struct(">QQQQ")
"""Where the value was cut and by how much; the figures, and the displays, that were not sent."""
_EXCEPTION = struct.Struct(">HHH")
"""The sizes of its name, message and traceback, which follow."""


class _Collected:
    """Things of one kind that arrive in pieces. One that is past the limits is dropped whole."""

    def __init__(self, most: int, room: int, start: bytes = b"", overhead: int = 0) -> None:
        self.kept: list[bytearray] = []
        self.begun = self.unsent = 0
        self._most, self._room, self._start, self._overhead = most, room, start, overhead
        self._taking = False

    def begin(self, data: bytes) -> None:
        self.begun += 1
        self._taking = data.startswith(self._start) and len(self.kept) < self._most
        if self._taking:
            self.kept.append(bytearray())
            self._room -= self._overhead
            self.add(data)

    def add(self, data: bytes) -> None:
        if not self._taking:
            return
        self._room -= len(data)
        if self._room >= 0:
            self.kept[-1] += data
        else:
            self.kept.pop()
            self._taking = False

    @property
    def latest(self) -> int | None:
        """The index of the one that began last, unless it was dropped."""
        return len(self.kept) - 1 if self._taking else None

    def state(self) -> CollectedState:
        return CollectedState(
            kept=list(map(bytes, self.kept)),
            begun=self.begun,
            unsent=self.unsent,
            room=self._room,
            taking=self._taking,
        )

    def take_up(self, state: CollectedState) -> None:
        self.kept = list(map(bytearray, state.kept))
        self.begun, self.unsent = state.begun, state.unsent
        self._room, self._taking = state.room, state.taking

    def dropped(self, returned: int) -> int:
        return min(self.begun + self.unsent - returned, MAX_COUNT)


class CellReport:
    """Takes one cell's frames of `protocol.CELL_KINDS`, within the limits."""

    def __init__(self) -> None:
        self._figures = _Collected(protocol.MAX_FIGURES, protocol.MAX_FIGURE_BYTES, _PNG)
        most = displays.MAX_DISPLAYS + protocol.MAX_FIGURES
        self._displays = _Collected(most, displays.MAX_DISPLAY_BYTES, overhead=displays.OVERHEAD)
        self._arriving = self._figures
        self._value_cut: Cut | None = None
        self._value: str | None = None
        self._exception: ExceptionInfo | None = None
        self._value_display: int | None = None
        """Its index among the displays that are kept so far."""

    def hear(self, kind: int, payload: bytes) -> None:
        if kind == protocol.VALUE:
            self._value, self._value_cut = payload.decode(errors="replace"), None
        elif kind == protocol.EXCEPTION and len(payload) >= _EXCEPTION.size:
            self._exception = _exception(payload)
        elif kind == protocol.OMITTED and len(payload) == _OMITTED.size:
            offset, size, self._figures.unsent, self._displays.unsent = _OMITTED.unpack(payload)
            if size and self._value and offset <= protocol.MAX_PAYLOAD:
                self._value_cut = Cut(offset=offset, size=min(size, MAX_COUNT))
        elif kind in (protocol.FIGURE, protocol.DISPLAY):
            self._arriving = self._figures if kind == protocol.FIGURE else self._displays
            self._arriving.begin(payload)
        elif kind == protocol.VALUE_DISPLAY and not payload:
            self._value_display = self._displays.latest
        elif kind == protocol.DATA:
            self._arriving.add(payload)
        else:
            raise Broken("the sandbox broke the protocol")

    def state(self) -> CellState:
        return CellState(
            figures=self._figures.state(),
            displays=self._displays.state(),
            figure_arriving=self._arriving is self._figures,
            value=self._value,
            value_cut=self._value_cut,
            exception=self._exception,
            value_display=self._value_display,
        )

    def take_up(self, state: CellState) -> None:
        self._figures.take_up(state.figures)
        self._displays.take_up(state.displays)
        self._arriving = self._figures if state.figure_arriving else self._displays
        self._value, self._value_cut = state.value, state.value_cut
        self._exception, self._value_display = state.exception, state.value_display

    def added_to(self, outcome: Outcome, *, exited: bool) -> Outcome:
        """There are no figures or displays without the cell's exit, as one might not be whole."""
        figures = tuple(map(bytes, self._figures.kept)) if exited else ()
        shown = _well_formed(self._displays.kept, figures) if exited else {}
        at = self._value_display
        return replace(
            outcome,
            cuts={**outcome.cuts, **({"value": self._value_cut} if self._value_cut else {})},
            value=self._value,
            exception=self._exception,
            figures=figures,
            figures_dropped=self._figures.dropped(len(figures)),
            displays=tuple(shown.values()),
            value_display=list(shown).index(at) if at in shown else None,
            displays_dropped=self._displays.dropped(len(shown)),
        )


def _exception(payload: bytes) -> ExceptionInfo:
    at, texts = _EXCEPTION.size, []
    for size in _EXCEPTION.unpack_from(payload):
        texts.append(payload[at : at + size].decode(errors="replace"))
        at += size
    return ExceptionInfo(name=texts[0], message=texts[1], traceback=texts[2])


def _well_formed(packed: list[bytearray], figures: tuple[bytes, ...]) -> dict[int, bytes]:
    """Gives those that are whole and fit, by their indexes in `packed`.

    A figure that is named again takes room again, as each reader gets it in full each time.
    """
    kept, named = {}, set()
    room = displays.MAX_DISPLAY_BYTES
    to_store = room + displays.FOR_CAPTIONS - sum(map(len, figures))
    for index, each in enumerate(map(bytes, packed)):
        with suppress(ValueError):
            png = displays.unpack(each, figures).raw.get(displays.PNG, b"")
            is_figure = any(png is figure for figure in figures)
            size = len(each) + (len(png) if is_figure and id(png) in named else 0)
            if size <= room and (stored := len(each) + displays.OVERHEAD) <= to_store:
                room, to_store = room - size, to_store - stored
                kept[index] = each
                named |= {id(png)} if is_figure else set()
    return kept
