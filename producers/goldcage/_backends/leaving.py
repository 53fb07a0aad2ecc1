"""What happens when a caller leaves a call early: it is let go, and its job is cleared up."""

import asyncio
import threading
from collections.abc import Awaitable, Callable
from contextlib import suppress

from goldcage_core.errors import GoldcageError, Unavailable
from goldcage_core.patience import patience

LINGER = 2.0
"""Seconds for which an outage may hold up a caller who is leaving."""

_behind: set[asyncio.Task[None]] = set()
"""The event loop does not keep its tasks from being collected."""


class Left(BaseException):
    """Ends a call that is held up on a thread, when the task that awaited it is cancelled."""


def tidy(work: Callable[[], object]) -> None:
    """Clears up after a caller. Through an outage it goes on behind, while the process lasts."""
    try:
        with patience(LINGER, fresh=True):
            work()
    except Unavailable:
        with suppress(RuntimeError):  # The interpreter is ending.
            threading.Thread(target=_quietly, args=[work], name="goldcage", daemon=True).start()
    except GoldcageError:
        pass


def _quietly(work: Callable[[], object]) -> None:
    # Closing the client under a request raises anything at all.
    with suppress(Exception), patience(None, fresh=True):
        work()


def behind(work: Awaitable[object]) -> asyncio.Task[None]:
    """Clears up after a task that is being cancelled, in a task of its own."""

    async def quietly() -> None:
        with suppress(GoldcageError):
            await work

    _behind.add(task := asyncio.create_task(quietly()))
    task.add_done_callback(_behind.discard)
    return task
