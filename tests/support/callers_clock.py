"""The clock by which a request's silence is judged, moved by hand so that no stall counts."""

import threading
import time
from types import SimpleNamespace

from tests.support.waiting import WAIT


class CallersClock:
    """Give `look` to `patience` as its check."""

    def __init__(self, monkeypatch):
        self._now, self._looked = time.monotonic(), threading.Event()
        self.look = self._looked.set
        stopped = SimpleNamespace(monotonic=lambda: self._now, sleep=time.sleep)
        for module in ("patience", "errands"):
            monkeypatch.setattr(f"goldcage_core.{module}.time", stopped)

    def advance(self, seconds):
        """Returns once the waiting caller has judged the request by the new time."""
        self._now += seconds
        for _ in range(2):  # The first look may have read the clock already.
            self._looked.clear()
            assert self._looked.wait(WAIT), "the caller no longer waits"
