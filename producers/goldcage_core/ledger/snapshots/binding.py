"""Holds an action, or a session's options, to the snapshot that it starts from.

The producer and the worker both judge by this, each with its own policy.
"""

from dataclasses import replace
from typing import Any, TypeVar

from goldcage_core.contract.action import Action, Outline
from goldcage_core.contract.options import SHAPE, USUAL_USER, within
from goldcage_core.contract.session import SessionOptions
from goldcage_core.errors import GoldcageError, InvalidAction
from goldcage_core.ledger.images.builds import with_bases
from goldcage_core.ledger.snapshots.records import SnapshotRecord, Snapshots
from goldcage_core.policy import Decision, Policy

Asked = TypeVar("Asked", bound=Outline | SessionOptions)

FIXED = ("image", "profile", "max_processes", *SHAPE)


class Binder:
    """Decides one tenant's actions, some of which may name a snapshot.

    It looks each snapshot up once, so make one for each submission, or page of them.
    """

    def __init__(self, snapshots: Snapshots, policy: Policy, tenant: str) -> None:
        self._snapshots, self._policy, self._tenant = snapshots, policy, tenant
        self._found: dict[str, SnapshotRecord] = {}

    def decide(self, action: Action, *, operation: bool = False) -> tuple[Action, Decision]:
        """Gives the action to submit, and its decision.

        Raises `InvalidAction` or `SnapshotNotFound`.
        """
        if not action.snapshot:
            return action, self._policy.decide(action, tenant=self._tenant, operation=operation)
        if action.snapshot not in self._found:
            self._found[action.snapshot] = self._snapshots.get(self._tenant, action.snapshot)
        record = self._found[action.snapshot]
        action = bound(action, record)
        return action, judge(action, record, self._policy, self._tenant, operation=operation)


def decide(
    snapshots: Snapshots, action: Action, policy: Policy, tenant: str, *, operation: bool = False
) -> tuple[Action, Decision]:
    """Decides one action, as `Binder` does."""
    return Binder(snapshots, policy, tenant).decide(action, operation=operation)


def bound(asked: Asked, record: SnapshotRecord) -> Asked:
    """Gives it what the snapshot fixes, and the snapshot's `user` and `cwd` unless it has its own.

    Its `snapshot` stays as it was written, so that a key or a batch still knows the action after
    that name has moved to another snapshot.
    """
    given = asked.model_fields_set
    own = {
        "user": asked.user if "user" in given else record.user,
        "cwd": within(record.cwd, asked.cwd) if "cwd" in given else record.cwd,
    }
    return _with(asked, _fixed(asked, record) | own)


def held_to(asked: Asked, record: SnapshotRecord) -> Asked:
    """Gives it what the snapshot fixes. Raises `InvalidAction` if it asks for anything else."""
    return _with(asked, _fixed(asked, record))


def judge(
    action: Outline,
    record: SnapshotRecord,
    policy: Policy,
    tenant: str,
    *,
    text: bytes | None = None,
    operation: bool = False,
) -> Decision:
    """Decides a bound action, and with it all that its snapshot holds, as the policy now stands."""
    if not record.risk.known:  # It cannot be ranked, so nothing can be judged by it.
        raise GoldcageError(
            f"snapshot {record.id} was taken at a risk that only a newer Goldcage knows; upgrade"
        )
    if text is None:
        assert isinstance(action, Action)
        text = action.source
    raised = not (action.risk and record.risk.below(action.risk))
    # As they count as given, no ceiling lowers the limits that the memory image was made with.
    whole = _with(action, _fixed(action, record) | ({"risk": record.risk} if raised else {}))
    # What that user left running, or changed, is in every copy.
    inherited = bool(record.other_user) and action.user == USUAL_USER
    if inherited:
        whole = _with(whole, {"user": "root"})
    try:
        decision = policy.decide(whole, tenant=tenant, text=text, operation=operation)
        decision = with_bases(
            decision, record.bases, whole, text, policy, tenant=tenant, operation=operation
        )
    except InvalidAction as error:
        cause = error.problem.partition("; ")[0]
        if error.field in FIXED:
            raise _withdrawn(record, f"{error.field}: {cause}") from None
        if error.field == "user" and record.other_user:
            raise _withdrawn(record, f"its session ran as another user, but {cause}") from None
        raise
    pinned = decision.profile and decision.profile.image
    if record.own_image and (pinned or decision.tools is not None):
        raise _withdrawn(record, f"profile {record.profile!r} runs only the operator's images")
    if raised and decision.risk == record.risk:
        cause = f"its snapshot was taken at {record.risk}"
        decision = replace(decision, reasons=[*decision.reasons[:-1], cause], risk_cause=cause)
    return replace(decision, snapshot=record.id, own_image=bool(record.own_image))


def _fixed(asked: Outline | SessionOptions, record: SnapshotRecord) -> dict[str, Any]:
    fixed = {name: getattr(record, name) for name in FIXED}
    for name in FIXED:
        if name in asked.model_fields_set and getattr(asked, name) not in (None, fixed[name]):
            raise InvalidAction(
                f"it cannot differ from the snapshot's, which is {fixed[name]!r}; leave it out",
                field=name,
            )
    return fixed


def _with(asked: Asked, values: dict[str, Any]) -> Asked:
    given = asked.model_fields_set
    changes = {
        name: value
        for name, value in values.items()
        if value is not None and (name not in given or value != getattr(asked, name))
    }
    return asked.model_copy(update=changes) if changes else asked  # type: ignore[return-value]


def _withdrawn(record: SnapshotRecord, why: str) -> InvalidAction:
    return InvalidAction(
        f"the policy no longer allows snapshot {record.id} ({why}); ask the operator, or take "
        "another",
        field="snapshot",
    )
