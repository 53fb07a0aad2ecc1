"""The interface between the clients and a fleet, whether they reach its Redis or its gateway."""

from abc import abstractmethod
from collections.abc import Callable, Sequence

from goldcage._backends.calls import Call
from goldcage._backends.maps import Group, Item, Placed
from goldcage._backends.waiting import Ended, JobWaits, W
from goldcage_core.contract.action import Action
from goldcage_core.contract.batches import Batch, Delivery
from goldcage_core.contract.build_jobs import Build
from goldcage_core.contract.images import ImageInfo
from goldcage_core.contract.inbox import Inbox
from goldcage_core.contract.job_summary import JobSummary
from goldcage_core.contract.options import check_name
from goldcage_core.contract.result import LogChunk, Result
from goldcage_core.contract.snapshots import Snapshot
from goldcage_core.contract.status import Risk, Status
from goldcage_core.errors import (
    ConfigError,
    GoldcageError,
    InvalidAction,
)


class Backend(JobWaits[W]):
    """A client's way to a fleet.

    Plain methods block briefly. Those that give a `Call` leave the waiting to their driver.
    """

    threads: int
    """How many calls an async client should let block at once."""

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
