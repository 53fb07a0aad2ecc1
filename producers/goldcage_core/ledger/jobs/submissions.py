"""What the ledger is given to make a job from."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from goldcage_core.contract.action import Action
from goldcage_core.errors import InvalidAction
from goldcage_core.ledger.records import ProcessSpec
from goldcage_core.policy import Decision


@dataclass(frozen=True, kw_only=True)
class Submission:
    """How a job enters the queue, besides what its action says."""

    id: str
    tenant: str
    lane: str
    """Jobs of one lane run in order; a tenant's lanes take turns."""
    channel: str | None = None
    share: str | None = None
    output_room: int | None = None
    batch: str | None = None
    index: int | None = None
    """Its place in a `map`."""
    patience: float | None = None
    parent: str | None = None
    replay: bool = False
    session: str | None = None
    op: str | None = None
    """What it stands for in place of an action: a session's operation, or a build."""
    opens: dict[str, Any] | None = None
    """The start of the record of the session that it opens."""
    process: ProcessSpec | None = None

    @property
    def saves(self) -> bool:
        """Whether it opens a session that only a worker with a store can hold."""
        return any(map((self.opens or {}).get, ("durable", "on_idle", "on_deadline")))


class Entry(NamedTuple):
    """One action on its way in, with all that its job is made from."""

    action: Action
    decision: Decision
    submission: Submission
    trace: dict[str, str]


def check_alone(action: Action, submission: Submission) -> None:
    """Raises `InvalidAction` if the action names a snapshot, but gets no sandbox of its own."""
    if not action.snapshot:
        return
    if submission.session and not submission.opens:
        raise InvalidAction(
            "a step runs in its session's sandbox; leave it out, or open a session from it",
            field="snapshot",
        )
    if submission.share:
        raise InvalidAction(
            "each action gets its own copy of a snapshot, so none can share a kernel; "
            "leave share_kernel out",
            field="snapshot",
        )
