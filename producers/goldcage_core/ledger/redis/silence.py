"""What is done about a Redis that neither answers nor hangs up, as when it is paused."""

import functools
import math
import threading
import time
from contextlib import suppress
from typing import Any

import redis

from goldcage_core import patience

LEAST_SILENCE = 2.0
"""Seconds that Redis may take to answer, however little patience its caller has."""


def held_up(since: float, longest: float = math.inf) -> None:
    """Raises if the surrounding `patience` has had enough of a silence that began at `since`."""
    patience.check()
    if time.monotonic() - since >= min(longest, max(patience.allowed(math.inf), LEAST_SILENCE)):
        raise redis.TimeoutError("it does not answer")


@functools.cache
def heedful(connection_class: Any) -> Any:
    """Makes a kind of connection whose wait for a reply obeys the surrounding `patience`."""

    class Heedful(connection_class):  # type: ignore[misc]
        def read_response(self, *args: Any, **options: Any) -> Any:
            if patience.in_force():
                began = time.monotonic()
                try:
                    # The read below names a closed connection better, with any last words.
                    with suppress(redis.ConnectionError):
                        while not self.can_read(patience.TICK):
                            held_up(began, self.socket_timeout or math.inf)
                except BaseException:
                    self.disconnect()  # Its reply may yet come.
                    raise
            return super().read_response(*args, **options)

    return Heedful


class Breaker:
    """Fails calls at once from when one times out until Redis answers a ping.

    It is for a server, whose few threads would otherwise each wait out the same silence.
    """

    def __init__(self, client: redis.Redis) -> None:
        self._client, self._probing = client, threading.Lock()
        self.closed = False

    @property
    def tripped(self) -> bool:
        return self._probing.locked()

    def trip(self) -> None:
        if self._probing.acquire(blocking=False):
            threading.Thread(target=self._probe, name="breaker", daemon=True).start()

    def _probe(self) -> None:
        # Any other failure is quick, so calls may meet it for themselves.
        with suppress(Exception):
            while not self.closed:
                with suppress(redis.TimeoutError):
                    self._client.ping()
                    break
        self._probing.release()
