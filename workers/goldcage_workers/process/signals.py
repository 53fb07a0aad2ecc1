"""Turns SIGTERM and SIGINT into something that the main thread can wait on."""

import math
import queue
import signal
import time
from contextlib import suppress


class StopRequests:
    """Catches SIGTERM and SIGINT, and queues each as a request to stop."""

    def __init__(self) -> None:
        # Unlike an Event, this queue is safe to use from a handler.
        self._requests: queue.SimpleQueue[int] = queue.SimpleQueue()
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda number, _: self._requests.put(number))
        for number in (signal.SIGHUP, signal.SIGQUIT):
            # As under nohup. A sandbox on the host's kernel would inherit "ignored", not a handler.
            if signal.getsignal(number) == signal.SIG_IGN:
                signal.signal(number, lambda *_: None)

    def wait(self, seconds: float = math.inf) -> bool:
        """Takes one request, and says whether one came in time."""
        ends = time.monotonic() + seconds
        # Another thread may be the one that receives a signal, and its handler then waits
        # for the main thread to wake. So this sleeps in short spells.
        while (left := ends - time.monotonic()) > 0:
            with suppress(queue.Empty):
                self._requests.get(timeout=min(left, 0.5))
                return True
        return False
