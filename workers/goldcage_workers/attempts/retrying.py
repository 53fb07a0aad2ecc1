"""Tries again when a sandbox does not start, as that is often the host's passing fault."""

import random
import time
from collections.abc import Callable
from typing import TypeVar

import tenacity

from goldcage_workers.agent_link.sandbox import SandboxStartError

T = TypeVar("T")

START_TRIES = 3
START_PAUSE = 0.1


def retrying(start: Callable[[], T], *, began: Callable[[], bool]) -> T:
    """Calls `start` again after a `SandboxStartError`, unless the action `began`."""
    try:  # The first try is made outside tenacity, which would cost every job its set-up.
        return start()
    except SandboxStartError:
        if began():
            raise
    time.sleep(random.uniform(0, START_PAUSE))
    return tenacity.Retrying(
        retry=tenacity.retry_if_exception(
            lambda error: isinstance(error, SandboxStartError) and not began()
        ),
        stop=tenacity.stop_after_attempt(START_TRIES - 1),
        wait=tenacity.wait_random_exponential(2 * START_PAUSE, 1),
        reraise=True,
    )(start)
