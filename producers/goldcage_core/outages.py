"""Repeats a call to Redis or to a gateway through an outage."""

import math
import time
from collections.abc import Callable
from typing import TypeVar

import tenacity

from goldcage_core import patience
from goldcage_core.errors import Unavailable

T = TypeVar("T")


def outlast(work: Callable[[], T], seconds: float) -> T:
    """Tries `work` again, at least once, for `seconds`. The surrounding `patience` may end that."""
    end = time.monotonic() + seconds

    def attempt() -> T:
        patience.check()
        if patience.allowed(math.inf) == math.inf:
            return work()
        with patience.patience(max(0, end - time.monotonic())):  # A silent try must end in time.
            return work()

    return tenacity.Retrying(
        retry=tenacity.retry_if_exception_type(Unavailable),
        stop=tenacity.stop_before_delay(seconds),
        wait=tenacity.wait_random_exponential(0.02, 0.5),
        sleep=patience.pause,
        reraise=True,
    )(attempt)
