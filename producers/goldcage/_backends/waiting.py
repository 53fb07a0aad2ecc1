"""How a backend waits for jobs: it listens for their changes, and looks at each that changes."""

import os
import time
import warnings
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import partial
from typing import Generic, NamedTuple, Protocol, TypeVar

from goldcage._backends.calls import LOOK_AGAIN, OUTAGE_PAUSE, Call, Deadline, Sleep, Waits
from goldcage._backends.leaving import Left, tidy
from goldcage_core.contract.inbox import Inbox
from goldcage_core.contract.job_summary import JobSummary
from goldcage_core.contract.result import Cut, Result
from goldcage_core.errors import (
    GoldcageError,
    NoPoolWarning,
    Unavailable,
    WaitTimeout,
)
from goldcage_core.patience import patience

CLOSED = "the client is closed; pick the job up by id with a new one"


class Ended(NamedTuple):
    """A finished job."""

    result: Result
    complete: bool = True
    """Whether the result holds its files itself, and no longer needs the job."""


class Waiting(NamedTuple):
    """An unfinished job."""

    reason: str
    no_pool: str | None
    look_in: float = LOOK_AGAIN
    """Seconds after which it may have ended with no wake-up."""


class Wakes(Protocol):
    """Puts a job's id in its inboxes when it may have changed since it was last looked at."""

    @property
    def closed(self) -> bool: ...
    def add(self, job_id: str, inbox: Inbox) -> None: ...
    def remove(self, job_id: str, inbox: Inbox) -> None: ...
    def abandon(self) -> None: ...
    def close(self) -> None: ...


class Abortable(Protocol):
    """A live stream that must not outlast its client."""

    def abort(self) -> None: ...


T = TypeVar("T")
W = TypeVar("W", bound=Wakes, covariant=True)


class PoolNotice:
    """Warns a caller who waits for good, once for each queue, that no worker serves it."""

    def __init__(self, wanted: bool) -> None:
        self._wanted = wanted
        self._told: set[str] = set()

    def give(self, no_pool: str | None) -> None:
        if no_pool:
            self.say(no_pool, f"the job waits: {no_pool}")

    def say(self, about: str, message: str) -> None:
        if self._wanted and about not in self._told:
            self._told.add(about)
            warnings.warn(message, NoPoolWarning, stacklevel=2)


class JobWaits(ABC, Generic[W]):
    """The part of a backend that waits, which is the same by either way to a fleet."""

    def __init__(self, listener: W | None = None) -> None:
        self._pid = os.getpid()
        self._listener = listener or self._own_listener()
        self.streams: weakref.WeakSet[Abortable] = weakref.WeakSet()

    @property
    def closed(self) -> bool:
        return self._listener.closed

    @property
    def listener(self) -> W:
        if self._pid != os.getpid():  # Its thread did not survive the fork.
            self._listener, self._pid = self._own_listener(), os.getpid()
        if self._listener.closed:
            raise GoldcageError(CLOSED)
        return self._listener

    def close(self) -> None:
        if self._pid == os.getpid():
            self._listener.close()
        while self.streams:
            with suppress(KeyError):  # The last one was collected meanwhile.
                self.streams.pop().abort()

    def result(self, job_id: str, wait: float | None, inbox: Inbox) -> Call[Result]:
        return self._await(job_id, Deadline(wait), inbox)

    def found(self, job_id: str, inbox: Inbox) -> Waits[JobSummary]:
        """Returns a job's summary, once any outage is over."""

        def look() -> tuple[JobSummary, None]:
            return self._look_for_pid(job_id, 0)[0], None

        return (yield from self._wait([job_id], look, Deadline(None), inbox))

    def begun(self, job_id: str, deadline: Deadline, inbox: Inbox) -> Waits[JobSummary]:
        """Waits until a process has its pid, or its result."""
        began = time.monotonic()

        def look() -> tuple[JobSummary, Sleep | None]:
            job, look_in = self._look_for_pid(job_id, time.monotonic() - began)
            return job, None if has_begun(job) else Sleep(look_in)

        if not has_begun(job := (yield from self._wait([job_id], look, deadline, inbox))):
            raise timed_out(job_id, deadline, "its session's worker has not started it")
        return job

    def cuts(self, job_id: str, inbox: Inbox) -> Waits[Mapping[str, Cut]]:
        """Waits for a job's end, and returns what is missing from its log."""
        return (yield from self._ended(job_id, Deadline(None), inbox)).cuts

    def within(self, deadline: Deadline) -> AbstractContextManager[None]:
        """Keeps an outage from holding blocking work past `deadline`. Never yield inside it."""
        if deadline.wait is None:
            return nullcontext()
        return patience(min(deadline.left, self.patience))

    @contextmanager
    def cancelled_if_left(self, job_id: str, keyed: bool = False) -> Iterator[None]:
        """Cancels a job whose caller leaves. Without a key, nobody could ask for its result."""
        try:
            yield
        except (GeneratorExit, KeyboardInterrupt, Left):
            if not keyed:
                tidy(partial(self._cancel_left, job_id))
            raise

    @contextmanager
    def listening(self, job_ids: Collection[str], inbox: Inbox) -> Iterator[None]:
        """Has `inbox` woken whenever one of these jobs may have changed."""
        listener = self.listener
        for job_id in job_ids:
            listener.add(job_id, inbox)
        try:
            yield
        finally:
            for job_id in job_ids:
                listener.remove(job_id, inbox)

    @property
    @abstractmethod
    def patience(self) -> float:
        """Seconds for which one call outlasts an outage."""

    @property
    @abstractmethod
    def reached(self) -> bool:
        """Whether the fleet has ever answered. Only then is its silence waited out."""

    @abstractmethod
    def look(self, job_id: str) -> Ended | Waiting:
        """Reads a job, in one try. An unfinished job's inboxes are woken when it ends."""

    @abstractmethod
    def cancel_all(self, job_ids: Sequence[str]) -> None: ...

    @abstractmethod
    def _new_listener(self) -> W: ...

    @abstractmethod
    def _look_for_pid(self, job_id: str, waited: float) -> tuple[JobSummary, float]:
        """Reads a job in one try, and says after how many seconds to look again unless woken."""

    def _own_listener(self) -> W:
        listener = self._new_listener()
        weakref.finalize(self, listener.abandon)  # A client that nobody closed.
        return listener

    def _wait(
        self,
        job_ids: Collection[str],
        look: Callable[[], tuple[T, Sleep | None]],
        deadline: Deadline,
        inbox: Inbox,
    ) -> Waits[T]:
        """Waits for jobs, and returns what `look` last found, by the deadline at the latest.

        `look` also says how long to sleep, or None if the wait is over. An outage is waited
        out, and is raised if it outlasts the deadline.
        """
        with self.listening(job_ids, inbox):
            while True:
                try:
                    with self.within(deadline):
                        found, sleep = look()
                except Unavailable:
                    if deadline.passed or not self.reached:
                        raise
                    sleep = Sleep(OUTAGE_PAUSE)
                else:
                    if sleep is None or deadline.passed:
                        return found
                yield deadline.sleep(sleep.seconds, sleep.gather)

    def _await(self, job_id: str, deadline: Deadline, inbox: Inbox) -> Call[Result]:
        yield (yield from self._ended(job_id, deadline, inbox))

    def _ended(self, job_id: str, deadline: Deadline, inbox: Inbox) -> Waits[Result]:
        notice = PoolNotice(deadline.wait is None)

        def look() -> tuple[Ended | Waiting, Sleep | None]:
            if isinstance(found := self.look(job_id), Ended):
                return found, None
            notice.give(found.no_pool)
            return found, Sleep(found.look_in)

        try:
            found = yield from self._wait([job_id], look, deadline, inbox)
        except Unavailable as error:
            if not self.reached:
                raise
            ended = timed_out(job_id, deadline, str(error))
            raise ended.publicly("the fleet could not be reached in time") from None
        if isinstance(found, Waiting):
            raise timed_out(job_id, deadline, found.reason)
        return found.result

    def _cancel_left(self, job_id: str) -> None:
        self.cancel_all([job_id])


def has_begun(process: JobSummary) -> bool:
    return process.pid is not None or process.finished_at is not None


def timed_out(job_id: str, deadline: Deadline, reason: str) -> WaitTimeout:
    """Makes the error for a wait that ran out."""
    message = f"job {job_id} has no result after {deadline.wait:g} s: {reason}"
    return WaitTimeout(message, job_id, waited=deadline.wait, reason=reason)
