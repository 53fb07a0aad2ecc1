"""One running process on its worker, with all that clients reach it through."""

import math
import threading
from functools import partial

from goldcage_workers.agent_link.process import Process
from goldcage_workers.sessions.process_input import ProcessInput
from goldcage_workers.sessions.process_notes import ProcessNotes
from goldcage_workers.sessions.process_output import OutputBudget, ProcessOutput


class LiveProcess:
    """A process with its input and output. Its job's lease guards it in place of the sandbox."""

    def __init__(
        self, terminal: tuple[int, int] | None, budget: OutputBudget, attempt: int = 1
    ) -> None:
        self.tty, self.attempt = terminal is not None, attempt
        self.output = ProcessOutput(budget)
        self.process = Process(terminal=terminal, output=self.output.write)
        self.ended = False
        """Whether it is over, so that no more output will come."""
        self.may_go_on = False
        """Whether it is over only here, as its session may go back to a state that has it."""
        self.waiters: set[threading.Event] = set()
        """Each is set when the input has moved, and at the end."""
        # Not a method, as that cycle would keep the output until the next full collection.
        self.input = ProcessInput(self.process, partial(_wake, self.waiters))

    def hold_until(self, deadline: float, suspend_at: float = math.inf) -> None:
        """Does nothing, as the sandbox is shared, and lives by its session's lease."""

    def kill(self) -> None:
        self.process.cancel()
        self.output.release()

    def interrupt(self, interrupted: bool) -> None:
        """Brings its input and output to rest, as its session is to leave, or has them go on."""
        self.input.interrupt(interrupted)
        self.process.withhold_credit(interrupted)
        self.output.interrupt(interrupted)

    def notes(self) -> ProcessNotes:
        return ProcessNotes(
            attempt=self.attempt, output=self.output.notes(), input=self.input.notes()
        )

    def take_up(self, notes: ProcessNotes) -> None:
        """A later attempt starts its output afresh, as its log does."""
        if notes.attempt == self.attempt:
            self.output.take_up(notes.output)
            self.input.take_up(notes.input)

    def end(self, *, may_go_on: bool = False) -> None:
        self.input.close()
        self.may_go_on = may_go_on
        self.ended = True
        _wake(self.waiters)


def _wake(waiters: set[threading.Event]) -> None:
    for waiter in waiters.copy():
        waiter.set()
