"""Turns SIGTERM and SIGINT into something that the main thread can wait on."""

import math
import os
import select
import signal
import time


class StopRequests:
    """Catches SIGTERM and SIGINT, and queues each as a request to stop."""

    def __init__(self, *, by_signal: bool = True) -> None:
        """Unless `by_signal`, the signals are ignored, and only `add` makes a request."""
        # An Event is not safe to use from a handler, and a SimpleQueue waits for ever if its
        # timeout passes just as the wait begins.
        self._requests = os.eventfd(0, os.EFD_SEMAPHORE | os.EFD_CLOEXEC)
        self.taken = 0
        """The requests that `wait` has taken."""
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: self.add() if by_signal else None)
        for number in (signal.SIGHUP, signal.SIGQUIT):
            # As under nohup. A sandbox on the host's kernel would inherit "ignored", not a handler.
            if signal.getsignal(number) == signal.SIG_IGN:
                signal.signal(number, lambda *_: None)

    def add(self) -> None:
        os.eventfd_write(self._requests, 1)

    def wait(self, seconds: float = math.inf) -> bool:
        """Takes one request, and says whether one came in time."""
        ends = time.monotonic() + seconds
        # Another thread may be the one that receives a signal, and its handler then waits
        # for the main thread to wake. So this sleeps in short spells.
        while (left := ends - time.monotonic()) > 0:
            if select.select([self._requests], [], [], min(left, 0.5))[0]:
                os.eventfd_read(self._requests)
                self.taken += 1
                return True
        return False
