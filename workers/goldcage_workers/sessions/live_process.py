"""One running process on its worker, with all that clients reach it through."""

import math
import threading

from goldcage_workers.agent_link.process import Process
from goldcage_workers.sessions.process_input import ProcessInput
from goldcage_workers.sessions.process_output import Pace, ProcessOutput


class LiveProcess:
    """A process with its input and output. Its job's lease guards it in place of the sandbox."""

    def __init__(self, terminal: tuple[int, int] | None, pace: Pace) -> None:
        self.tty = terminal is not None
        self.output = ProcessOutput(pace)
        self.process = Process(terminal=terminal, output=self.output.write)
        self.input = ProcessInput(self.process, self._wake)
        self.ended = False
        """Whether it is over, so that no more output will come."""
        self.waiters: set[threading.Event] = set()
        """Each is set when the input has moved, and at the end."""

    def hold_until(self, deadline: float, suspend_at: float = math.inf) -> None:
        """Does nothing, as the sandbox is shared, and lives by its session's lease."""

    def kill(self) -> None:
        self.process.cancel()
        self.output.release()

    def end(self) -> None:
        self.input.close()
        self.ended = True
        self._wake()

    def _wake(self) -> None:
        for waiter in self.waiters.copy():
            waiter.set()
