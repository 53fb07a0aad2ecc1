"""Follows a session's step to its end, with its value and figures, which are only bytes here."""

import threading

from goldcage_workers.agent_link.carrying import CarriedCommand
from goldcage_workers.agent_link.cell_report import CellReport
from goldcage_workers.agent_link.channel import Channel
from goldcage_workers.agent_link.execution import Execution
from goldcage_workers.agent_link.sandbox import Sandbox
from goldcage_workers.agent_link.task import Sink, Task
from goldcage_workers.guest import protocol

STOP_SECONDS = 10.0
"""How long a step may take to stop before its whole sandbox is killed."""

LOST_EARLIER = (
    "the session's Python had ended before this step, which ran without the earlier variables"
)

_LOSSES = {
    protocol.LOST_NOW: "the session's Python ended during this step, so its variables are lost",
    protocol.LOST_EARLIER: LOST_EARLIER,
}


class StepExecution(Execution):
    """The `Execution` of a session's step. It also handles cancellation, the value and figures."""

    POLL = 0.05

    def __init__(
        self, sandbox: Sandbox, channel: Channel, task: Task, sink: Sink, cancel: threading.Event
    ) -> None:
        super().__init__(sandbox, channel, task, sink)
        self._cancel, self._interpreter_name = cancel, task.interpreter_name
        self._kills_before, self._deaths = sandbox.memory_kills(), 0
        self.cell = CellReport()
        self.loss: str | None = None
        """How the variables were lost, if they were."""

    @property
    def cancelled(self) -> bool:  # type: ignore[override]
        return self._cancel.is_set()

    def state(self, *, with_output: bool) -> CarriedCommand:
        state = super().state(with_output=with_output)
        state.deaths, state.cell = self._deaths, self.cell.state() if with_output else None
        state.interpreter_name = self._interpreter_name
        return state

    def _take_up(self, carried: CarriedCommand) -> None:
        if carried.is_step:
            self._channel.post(protocol.ADOPT)
        super()._take_up(carried)
        self._deaths = carried.deaths
        if carried.cell:
            self.cell.take_up(carried.cell)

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

    def _stop(self, grace: float | None = None) -> None:
        super()._stop(STOP_SECONDS)

    def _hear(self, kind: int, payload: bytes) -> None:
        if kind in protocol.CELL_KINDS:
            self.cell.hear(kind, payload)
        elif kind == protocol.DEATHS and len(payload) == 1:
            self._deaths = payload[0]
        elif kind == protocol.EXIT and len(payload) == 3:
            self.loss = _LOSSES.get(payload[2])
            super()._hear(kind, payload[:2])
        else:
            super()._hear(kind, payload)
