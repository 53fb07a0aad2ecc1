"""Turns the signals that end a command into `SystemExit`, so that its clean-up runs."""

import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_ENDINGS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def exit_on_signals() -> None:
    _handle(_exit)


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Holds back one signal until the block ends. A second gets through."""
    held: list[int] = []

    def hold(number: int) -> None:
        if held:
            _exit(number)
        held.append(number)

    _handle(hold)
    try:
        yield
    finally:
        _handle(_exit)
    if held:
        _exit(held[0])


def _exit(number: int) -> None:
    raise SystemExit(128 + number)


def _handle(handler: Callable[[int], None]) -> None:
    for number in _ENDINGS:
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup
            signal.signal(number, lambda received, _: handler(received))
