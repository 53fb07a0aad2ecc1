"""Brings a session's attempts to rest, so that its worker can let go of it."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Literal

LOOK = 0.1

StepState = Literal["none", "running", "busy"]
"""Only a step that is `running` can be carried. One that is `busy` is doing the worker's part."""


class Handover:
    """The gate through which a session's attempts pass, and at which they wait for a move.

    It starts shut, as attempts may arrive before the ledger has answered the session's opening.
    """

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._shut_to_steps = self._shut_to_processes = True
        self._left = False
        self._inside = self._steps = self._waiting = 0
        self._running = False
        self._released: bool | None = None

    @property
    def step(self) -> StepState:
        if not self._steps:
            return "none"
        return "running" if self._running and self._steps == 1 else "busy"

    def open(self) -> None:
        with self._changed:
            self._shut_to_steps = self._shut_to_processes = False
            self._changed.notify_all()

    def shut(self, *, to_processes: bool) -> None:
        """Holds back the steps that come from now on, and the processes if it is told to."""
        with self._changed:
            self._shut_to_steps, self._shut_to_processes = True, to_processes
            self._changed.notify_all()

    @contextmanager
    def attempt(self, *, is_step: bool) -> Iterator[None]:
        """Held by an attempt until its result is in."""
        with self._changed:
            self._inside += 1
            while not self._left and (self._shut_to_steps if is_step else self._shut_to_processes):
                self._changed.wait()
            # The next step may come before the answer to this one's finish, so they are counted.
            self._steps += is_step
        try:
            yield
        finally:
            with self._changed:
                self._inside -= 1
                self._steps -= is_step
                self._changed.notify_all()

    def step_runs(self, running: bool) -> None:
        with self._changed:
            self._running = running
            self._changed.notify_all()

    def wait_for_step(self, carries: Callable[[], bool]) -> StepState:
        """Waits until there is no step, or one that runs while it `carries`, and says which."""
        with self._changed:
            while not (self.step == "none" or (self.step == "running" and carries())):
                self._changed.wait(LOOK)
            return self.step

    def gather(self, *, besides: int = 0) -> None:
        """Waits until each attempt has finished or waits in `hand_over`. The sandbox has left.

        `besides` counts the caller's own attempt.
        """
        with self._changed:
            self._left = True
            self._changed.notify_all()
            self._changed.wait_for(lambda: self._inside == self._waiting + besides)

    def hand_over(self) -> bool:
        """Waits, with the job's lease still renewed, and says whether the ledger took it back."""
        with self._changed:
            self._waiting += 1
            self._changed.notify_all()
            self._changed.wait_for(lambda: self._released is not None)
            return bool(self._released)

    def settle(self, *, released: bool) -> None:
        """Says whether the ledger has the session, and with it the jobs that were handed over."""
        with self._changed:
            if self._released is None:
                self._released = released
            self.open()
