"""What a worker holds for a process's clients, in the form that the next worker takes up."""

from goldcage_core.contract.attach import Output
from goldcage_core.contract.result import Stream
from goldcage_workers.agent_link.carrying import State


class OutputNotes(State):
    """The output that is kept. If some was dropped after the head, `gap` says up to where."""

    head: list[Output]
    gap: dict[Stream, int] | None
    recent: list[Output]
    most_recent: int


class Writer(State):
    """How far one writer has come."""

    id: bytes
    received: int
    taken: int
    controls: int


class InputNotes(State):
    """The writers, and the input that waits, each piece with its writer's id."""

    writers: list[Writer]
    waiting: list[tuple[bytes, bytes | None]]


class ProcessNotes(State):
    """Both, of one attempt at a process."""

    attempt: int
    output: OutputNotes
    input: InputNotes
