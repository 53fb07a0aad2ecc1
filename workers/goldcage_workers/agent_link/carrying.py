"""What the host knows of a frozen session's commands, in the form that another worker takes up."""

from typing import Literal

from pydantic import BaseModel, ConfigDict

from goldcage_core.contract.result import Cut, ExceptionInfo
from goldcage_workers.agent_link.task import Kind
from goldcage_workers.guest import protocol


class Carried(Exception):
    """Raised from a command whose session has left this worker. It has not ended."""


class State(BaseModel):
    """Part of a snapshot's notes."""

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64", defer_build=True)


class StreamState(State):
    """The state of a `CappedStream`."""

    head_room: int
    is_text: bool
    passed: int
    dropped: int
    unfinished: bytes
    tail: bytes


class CollectedState(State):
    """The figures, or the displays, that a cell has given so far."""

    kept: list[bytes]
    begun: int
    unsent: int
    room: int
    taking: bool


class CellState(State):
    """The state of a `CellReport`."""

    figures: CollectedState
    displays: CollectedState
    figure_arriving: bool
    value: str | None
    value_cut: Cut | None
    exception: ExceptionInfo | None
    value_display: int | None = None


class CarriedCommand(State):
    """A step or process that was running."""

    key: str
    attempt: int
    number: int
    kind: Kind
    outputs: list[str]
    seconds_left: float | None
    cpu_left: float | None
    stopped: Literal["cancel", "cpu", "wall"] | None
    interpreter_name: str = ""
    deaths: int = 0
    pid: int = 0
    terminal: tuple[int, int] | None = None
    sent_kill: bool = False
    streams: list[StreamState] = []
    cell: CellState | None = None
    """With `streams`, what it has written. Only a session that leaves its worker has them."""
    frames: list[tuple[int, bytes]] = []
    """What it sent while it waited to be adopted."""

    @property
    def is_step(self) -> bool:
        return self.number == protocol.STEPS


class FrozenState(State):
    """All that a `Stepper` needs to take up a restored sandbox."""

    version: Literal[1] = 1
    last_id: int
    commands: list[CarriedCommand]
    variables_lost: str | None
    interpreters: dict[str, str | None] = {}
    """The named ones, each with what `variables_lost` is for the default one."""
