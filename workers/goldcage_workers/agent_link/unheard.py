"""Stands in for the job of a carried command that nobody adopts."""

import math

from goldcage_workers.agent_link.carrying import CarriedCommand
from goldcage_workers.agent_link.task import NullSink, Task


class Unheard(NullSink):
    """The command's task, and a sink that keeps nothing."""

    def __init__(self, command: CarriedCommand) -> None:
        self.task = Task(
            kind=command.kind,
            key=command.key,
            outputs=command.outputs,
            timeout=math.inf,
            interpreter_name=command.interpreter_name,
        )
