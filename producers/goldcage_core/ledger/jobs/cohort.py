"""Lets jobs that were claimed together begin and finish together, in one run of each script."""

import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from goldcage_core.errors import GoldcageError
from goldcage_core.ledger.redis.arguments import ScriptCall
from goldcage_core.ledger.redis.connection import RedisConnection

IN_STEP = 0.004
"""The most seconds between two calls of a cohort for the second to wait for a third."""
HELD_UP = 0.25
"""Seconds that a call waits for the run that another thread took it to."""

Hook = Callable[[], object]
"""Short work of a call's that the thread of a shared run does for it. It must not raise."""


def no_hook() -> None:
    """Does nothing."""


@dataclass(eq=False, slots=True)
class _Waiter:
    call: ScriptCall
    replicated: bool
    first: Hook
    if_ok: Hook
    answered: threading.Lock = field(default_factory=threading.Lock)
    reply: list[Any] | None = None
    wanted: bool = True
    """False once its caller has gone on."""


class Cohort:
    """The jobs of one claim. While their calls follow closely, each waits for the rest.

    A shared run is tried once. If anything is amiss, each call goes again by itself, with its own
    patience and its own errors. That is safe, as every script may be repeated.
    """

    def __init__(self, connection: RedisConnection, size: int) -> None:
        self._connection, self._size = connection, size
        self._lock = threading.Lock()
        self._waiting: defaultdict[str, list[_Waiter]] = defaultdict(list)
        self._arrived: Counter[str] = Counter()
        self._moved = time.monotonic()

    def share(
        self, name: str, call: ScriptCall, replicated: bool, first: Hook, if_ok: Hook
    ) -> list[Any] | None:
        """Gives the script's reply from a shared run, or None if the caller is to go by itself.

        A shared run calls `first` before it is sent, and `if_ok` before its callers wake.
        """
        me = _Waiter(call, replicated, first, if_ok)
        me.answered.acquire()
        with self._lock:
            before, self._moved = self._moved, time.monotonic()
            self._arrived[name] += 1
            self._waiting[name].append(me)
            waits = self._arrived[name] < self._size and self._moved - before < IN_STEP
        while waits and (left := self._moved + IN_STEP - time.monotonic()) > 0:
            if me.answered.acquire(timeout=left):
                return me.reply
        with self._lock:
            group = self._waiting.pop(name) if me in self._waiting[name] else None
        if not group:
            me.answered.acquire(timeout=HELD_UP)
            with self._lock:
                me.wanted = False
        elif len(group) > 1:
            self._run(name, group)
        return me.reply

    def _run(self, name: str, group: list[_Waiter]) -> None:
        calls, replicated = [each.call for each in group], any(each.replicated for each in group)
        try:
            for each in group:
                each.first()
            with suppress(GoldcageError):
                replies = self._connection.scripts(name, calls, patience=0, replicated=replicated)
                with self._lock:
                    for each, reply in zip(group, replies, strict=True):
                        if each.wanted and reply[0]["outcome"] == "ok":
                            each.if_ok()
                        each.reply = reply
        finally:
            self._moved = time.monotonic()
            for each in group:
                each.answered.release()
