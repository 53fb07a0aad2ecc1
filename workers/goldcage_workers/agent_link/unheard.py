"""Stands in for the job of a carried command that nobody adopts."""

import math
from collections import deque
from collections.abc import Iterable

from goldcage_core.contract.result import Stream
from goldcage_workers.agent_link.carrying import CarriedCommand
from goldcage_workers.agent_link.task import Task


class Unheard:
    """The command's task, and a sink that keeps nothing."""

    def __init__(self, command: CarriedCommand) -> None:
        self.task = Task(
            kind=command.kind,
            key=command.key,
            outputs=command.outputs,
            timeout=math.inf,
            interpreter_name=command.interpreter_name,
        )

    def beginning(self) -> None:
        pass

    def output(self, stream: Stream, data: bytes) -> None:
        pass

    def ended(self) -> None:
        pass

    def file(self, name: str, content: Iterable[bytes]) -> None:
        deque(content, maxlen=0)
