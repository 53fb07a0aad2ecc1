"""What both kinds of store do, and how long they outlast an outage."""

import logging
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple, TypeVar

import tenacity

from goldcage_core.errors import GoldcageError, Unavailable

log = logging.getLogger(__name__)

T = TypeVar("T")

LAYOUT = "v1"
CHUNK = 1 << 20

_patience: ContextVar[tuple[float, Callable[[], object]]] = ContextVar("patience")


class Missing(GoldcageError):
    """The store answered, and has no such key."""


class Listed(NamedTuple):
    """One key of a listing."""

    key: str
    stamp: str
    """Changes when the content does."""


@contextmanager
def patience(seconds: float, check: Callable[[], object] = lambda: None) -> Iterator[None]:
    """Sets how long the store's requests wait.

    Within it, each request outlasts `seconds` of outage, unless `check` raises meanwhile.
    """
    token = _patience.set((seconds, check))
    try:
        yield
    finally:
        _patience.reset(token)


class ObjectStore(ABC):
    """A store of files by key. A `folder` is the start of a key, up to and including a slash."""

    def __init__(self, address: str, seconds: float) -> None:
        self.address = address
        self._seconds = seconds

    @abstractmethod
    def put(self, key: str, content: Iterable[bytes], *, replace: bool = False) -> None:
        """Stores all of `content`, or nothing if it raises.

        Without `replace`, what the key holds already stays, which makes a repeat safe.
        """

    @abstractmethod
    def get(self, key: str) -> Iterator[bytes]:
        """The content, in pieces that are never empty. Raises `Missing` on the first."""

    @abstractmethod
    def list(self, folder: str) -> Iterator[Listed]:
        """Every key under the folder, at any depth."""

    @abstractmethod
    def remove(self, folder: str) -> None:
        """Removes everything under the folder, unfinished uploads included."""

    def _missing(self) -> Missing:
        lacks = "lacks a file"
        return Missing(f"the store {self.address} {lacks}").publicly(f"the store {lacks}")

    def patiently(self, work: Callable[[], T]) -> T:
        """Repeats `work` while it raises `Unavailable`."""
        seconds, check = _patience.get((self._seconds, lambda: None))

        def before_sleep(state: tenacity.RetryCallState) -> None:
            check()
            # A wait with no end raises nothing, so it is told of: soon, then about once a minute.
            if seconds == math.inf and state.outcome and state.attempt_number % 60 == 4:
                log.warning(
                    "waiting for the store", extra={"cause": str(state.outcome.exception())}
                )

        return tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(Unavailable),
            stop=tenacity.stop_after_delay(seconds),
            wait=tenacity.wait_random_exponential(0.05, 2),
            before_sleep=before_sleep,
            reraise=True,
        )(work)
