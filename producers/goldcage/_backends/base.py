"""The interface between the clients and a fleet, whether they reach its Redis or its gateway."""

import hashlib
import os
import secrets
import time
import warnings
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Generic, NamedTuple, Protocol, TypeVar

from goldcage._backends.calls import LOOK_AGAIN, OUTAGE_PAUSE, Call, Deadline, Sleep, Waits
from goldcage._backends.leaving import Left, tidy
from goldcage_core.contract.action import Action
from goldcage_core.contract.batches import Batch, Delivery
from goldcage_core.contract.build_jobs import Build
from goldcage_core.contract.images import ImageInfo
from goldcage_core.contract.inbox import Inbox
from goldcage_core.contract.job_summary import JobSummary
from goldcage_core.contract.options import check_name
from goldcage_core.contract.result import Cut, LogChunk, Result
from goldcage_core.contract.snapshots import Snapshot
from goldcage_core.contract.status import Risk, Status
from goldcage_core.errors import (
    ConfigError,
    GoldcageError,
    InvalidAction,
    NoPoolWarning,
    Unavailable,
    WaitTimeout,
)
from goldcage_core.patience import patience

CLOSED = "the client is closed; pick the job up by id with a new one"


@dataclass(frozen=True, eq=False)
class Item:
    """An action of a `map`. Its id is made first, so that sending it twice makes one job."""

    id: str
    index: int
    action: Action


@dataclass(frozen=True)
class Group:
    """What the actions of one `map` have in common."""

    name: str | None
    share_kernel: bool
    nonce: str = field(default_factory=lambda: secrets.token_hex(12))

    @cached_property
    def lane(self) -> str:
        # A resumed batch is the same batch.
        return hashlib.sha256((self.name or self.nonce).encode()).hexdigest()[:24]


class Placed(NamedTuple):
    """The job that an action of a `map` became."""

    id: str | None
    """None if a named batch has delivered this action already."""
    created: bool
    risk: Risk
    no_pool: str | None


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


class Backend(ABC, Generic[W]):
    """A client's way to a fleet.

    Plain methods block briefly. Those that give a `Call` leave the waiting to their driver.
    """

    threads: int
    """How many calls an async client should let block at once."""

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

    @property
    @abstractmethod
    def patience(self) -> float:
        """Seconds for which one call outlasts an outage."""

    @property
    @abstractmethod
    def reached(self) -> bool:
        """Whether the fleet has ever answered. Only then is its silence waited out."""

    @abstractmethod
    def submit(self, action: Action, *, most_output: bool = False) -> str:
        """Queues the action; with `most_output`, wishing for all the room that is given freely."""

    @abstractmethod
    def run(self, action: Action, wait: float | None, inbox: Inbox) -> Call[Result]: ...

    @abstractmethod
    def state(self, job_id: str) -> Status: ...

    @abstractmethod
    def summary(self, job_id: str) -> JobSummary: ...

    @abstractmethod
    def jobs(self, session_id: str, status: Status, limit: int) -> list[JobSummary]:
        """Lists the newest of a session's jobs that have this status."""

    @abstractmethod
    def look(self, job_id: str) -> Ended | Waiting:
        """Reads a job, in one try. An unfinished job's inboxes are woken when it ends."""

    @abstractmethod
    def logs(self, job_id: str, follow: bool, inbox: Inbox) -> Call[LogChunk]: ...

    @abstractmethod
    def cancel(self, job_id: str) -> None: ...

    @abstractmethod
    def new_id(self, group: Group, index: int) -> str: ...

    @abstractmethod
    def check_group(self, group: Group) -> None:
        """Raises what is known, without asking, to be wrong with it."""

    @abstractmethod
    def submit_page(self, group: Group, page: Sequence[Item]) -> list[Placed | GoldcageError]:
        """Submits some of a `map`'s actions, in one try.

        A refusal is returned, and a new job's inboxes are woken when it ends.
        """

    @abstractmethod
    def read_ahead(self, job_ids: Sequence[str]) -> dict[str, Callable[[], Ended]]:
        """Fetches some of those that are finished, in one round trip."""

    @abstractmethod
    def deliver(
        self, name: str | None, results: Sequence[Delivery], patience: float | None
    ) -> None: ...

    @abstractmethod
    def cancel_all(self, job_ids: Sequence[str]) -> None: ...

    @abstractmethod
    def batches(self, everyones: bool = False) -> list[Batch]:
        """Lists the tenant's named batches, or all that the caller may see."""

    @abstractmethod
    def delete_batch(self, name: str) -> bool: ...

    @abstractmethod
    def submit_build(self, build: Build, action: Action) -> str:
        """Queues a build, whose `action` has its options and its context."""

    @abstractmethod
    def image(self, name: str) -> ImageInfo: ...

    @abstractmethod
    def images(self) -> list[ImageInfo]: ...

    @abstractmethod
    def delete_image(self, name: str) -> bool: ...

    @abstractmethod
    def snapshot(self, id_or_name: str) -> Snapshot: ...

    @abstractmethod
    def snapshots(self) -> list[Snapshot]: ...

    @abstractmethod
    def delete_snapshot(self, id_or_name: str) -> bool: ...

    @property
    def default_risk(self) -> Risk:
        """The risk in the result of an action that was refused before its own was decided."""
        return Risk.MEDIUM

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

    @contextmanager
    def cancelled_if_left(self, job_id: str, keyed: bool = False) -> Iterator[None]:
        """Cancels a job whose caller leaves. Without a key, nobody could ask for its result."""
        try:
            yield
        except (GeneratorExit, KeyboardInterrupt, Left):
            if not keyed:
                tidy(partial(self._cancel_left, job_id))
            raise

    def _cancel_left(self, job_id: str) -> None:
        self.cancel_all([job_id])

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


def has_begun(process: JobSummary) -> bool:
    return process.pid is not None or process.finished_at is not None


def named(what: str, name: str) -> str:
    """Checks a tenant's or a batch's name, and gives it back."""
    try:
        return check_name(name)
    except ValueError as error:
        raise ConfigError(f"{what}: {error}") from None


def snapshot_named(id_or_name: object) -> str:
    """Refuses what is not text. Given a `Snapshot` itself, a deletion would only find none."""
    if not isinstance(id_or_name, str):
        kind = type(id_or_name).__name__
        raise InvalidAction(f"must be a snapshot's `id` or name, not {kind}", field="id_or_name")
    return id_or_name


def timed_out(job_id: str, deadline: Deadline, reason: str) -> WaitTimeout:
    """Makes the error for a wait that ran out."""
    message = f"job {job_id} has no result after {deadline.wait:g} s: {reason}"
    return WaitTimeout(message, job_id, waited=deadline.wait, reason=reason)
