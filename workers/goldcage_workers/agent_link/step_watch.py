"""Follows a session's step to its end, with its value and figures, which are only bytes here."""

import struct
import threading

from goldcage_core.contract.result import Cut
from goldcage_core.contract.status import Status
from goldcage_workers.agent_link.capped_stream import MAX_COUNT
from goldcage_workers.agent_link.channel import Channel
from goldcage_workers.agent_link.sandbox import Sandbox
from goldcage_workers.agent_link.task import Sink, Task
from goldcage_workers.agent_link.watch import Watch
from goldcage_workers.guest import protocol

STOP_SECONDS = 10.0
"""How long a step may take to stop before its whole sandbox is killed."""

_CANCEL_POLL = 0.05
_PNG = b"\x89PNG\r\n\x1a\n"
_OMITTED = struct.Struct(">QQQ")
_LOSSES = {
    protocol.LOST_NOW: "the session's Python ended during this step, so its variables are lost",
    protocol.LOST_EARLIER: (
        "the session's Python had ended before this step, which ran without the earlier variables"
    ),
}


class StepWatch(Watch):
    """The `Watch` of a session's step. It also handles cancellation, the value and figures."""

    def __init__(
        self, sandbox: Sandbox, channel: Channel, task: Task, sink: Sink, cancel: threading.Event
    ) -> None:
        super().__init__(sandbox, channel, task, sink)
        self._cancel = cancel
        self._cancelled = False
        self._kills_before, self._deaths = sandbox.memory_kills(), 0
        self._figures: list[bytearray] = []
        self._figure: bytearray | None = None
        self._figure_room = protocol.MAX_FIGURE_BYTES
        self._figures_begun = self._figures_unsent = 0
        self._value_cut: Cut | None = None
        self.value: str | None = None
        self.loss: str | None = None
        """How the variables were lost, if they were."""

    @property
    def figures(self) -> tuple[bytes, ...]:
        """The step's figures. There are none without its exit, as the last might not be whole."""
        return () if self.exit_code is None else tuple(map(bytes, self._figures))

    @property
    def figures_dropped(self) -> int:
        return min(self._figures_begun + self._figures_unsent - len(self.figures), MAX_COUNT)

    @property
    def cuts(self) -> dict[str, Cut]:
        return super().cuts | ({"value": self._value_cut} if self._value_cut else {})

    def verdict(self) -> tuple[Status, str | None]:
        status, fault = super().verdict()
        return Status.CANCELLED if self._cancelled and status == Status.TIMED_OUT else status, fault

    def _ran_out_of_memory(self) -> bool:
        if self._deaths & protocol.KILLED_FOR_MEMORY or self._sandbox.out_of_memory():
            return True
        if self._deaths & protocol.EARLIER_KILLED:
            return False
        # Linux does not say whom it killed. If that may have been an earlier step's process,
        # this step is blamed only if it failed.
        if self._deaths & protocol.EARLIER_ENDED and (self._stopped or self.exit_code == 0):
            return False
        return self._out_of_memory or self._sandbox.memory_kills() > self._kills_before

    def _step(self, poll: float = _CANCEL_POLL) -> None:
        if self._cancel.is_set() and not self._stopped:
            self._cancelled = True
            self._stop()
        super()._step(poll)

    def _stop(self, grace: float | None = None) -> None:
        super()._stop(STOP_SECONDS)

    def _hear(self, kind: int, payload: bytes) -> None:
        if kind == protocol.VALUE:
            self.value, self._value_cut = payload.decode(errors="replace"), None
        elif kind == protocol.OMITTED and len(payload) == _OMITTED.size:
            offset, size, self._figures_unsent = _OMITTED.unpack(payload)
            if size and self.value and offset <= protocol.MAX_PAYLOAD:
                self._value_cut = Cut(offset=offset, size=min(size, MAX_COUNT))
        elif kind in (protocol.FIGURE, protocol.DATA):
            self._draw(kind == protocol.FIGURE, payload)
        elif kind == protocol.DEATHS and len(payload) == 1:
            self._deaths = payload[0]
        elif kind == protocol.EXIT and len(payload) == 3:
            self.loss = _LOSSES.get(payload[2])
            super()._hear(kind, payload[:2])
        else:
            super()._hear(kind, payload)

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
