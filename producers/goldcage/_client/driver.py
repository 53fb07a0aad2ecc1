"""Runs a backend's calls on the caller's thread, and does their waiting there."""

import threading
import time
from collections.abc import Callable, Generator, Iterable
from contextlib import closing
from typing import TypeVar

from goldcage._backends.calls import END, Call, Pull, Sleep
from goldcage_core.contract.action import Action
from goldcage_core.contract.inbox import Inbox

T = TypeVar("T")


def drive(
    call: Callable[[Inbox], Call[T]], actions: Iterable[Action] = ()
) -> Generator[T, None, None]:
    """Runs the call, and yields what it has for its caller. It may pull from `actions`."""
    woken, source = threading.Event(), iter(actions)
    answer: object = None
    with closing(call(Inbox(woken.set))) as running:
        while True:
            try:
                yielded, answer = running.send(answer), None
            except StopIteration:
                return
            if isinstance(yielded, Sleep):
                if woken.wait(yielded.seconds) and yielded.gather:
                    time.sleep(yielded.gather)
                woken.clear()
            elif isinstance(yielded, Pull):
                try:
                    answer = next(source, END)
                except Exception as error:
                    answer = error
            else:
                yield yielded


def one(call: Callable[[Inbox], Call[T]]) -> T:
    """Runs a call that has a single value, and gives that."""
    (value,) = drive(call)
    return value
