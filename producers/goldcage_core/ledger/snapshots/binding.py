"""Holds an action, or a session's options, to the snapshot that it starts from.

The producer and the worker both judge by this, each with its own policy.
"""

from dataclasses import replace
from typing import Any, TypeVar

from goldcage_core.contract.action import Action, Outline
from goldcage_core.contract.operation_jobs import as_action
from goldcage_core.contract.operations import Open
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
        self._found: dict[str, SnapshotRecord | None] = {}

    def decide(self, action: Action) -> tuple[Action, Decision]:
        """Gives the action to submit, and its decision. Raises `InvalidAction`."""
        if record := self._find(action):
            whole = bound(action, record)
            return whole, _noting(action, judge(whole, record, self._policy, self._tenant))
        return action, self._without_one(action, operation=False)

    def decide_opening(self, asked: SessionOptions) -> tuple[SessionOptions, Action, Decision]:
        """Gives a session's whole options, the action that opens it, and its decision."""
        record = self._find(asked)
        options = bound(asked, record) if record else asked
        action = as_action(Open(options))
        if not record:
            return options, action, self._without_one(action, operation=True)
        decision = judge(action, record, self._policy, self._tenant, operation=True)
        return options, action, _noting(asked, decision)

    def _find(self, asked: Outline | SessionOptions) -> SnapshotRecord | None:
        if not (name := asked.snapshot):
            return None
        if name not in self._found:
            self._found[name] = self._snapshots.find(self._tenant, name)
        return self._found[name]

    def _without_one(self, action: Action, *, operation: bool) -> Decision:
        if not action.snapshot:
            return self._policy.decide(action, tenant=self._tenant, operation=operation)
        # A key or a batch outlasts its snapshot, and only the ledger can tell a repeat.
        gone = Decision(
            risk=action.risk or self._policy.default_risk,
            reasons=[],
            risk_cause="",
            repeatable=False,
            snapshot=action.snapshot,
            snapshot_gone=True,
        )
        return _noting(action, gone)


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


def _noting(asked: Outline | SessionOptions, decision: Decision) -> Decision:
    """Keeps what the action is known by, whichever snapshot its name stands for later."""
    own = asked.model_dump(include={"user", "cwd"}, exclude_unset=True)
    return replace(decision, unbound=dict.fromkeys((*FIXED, "user", "cwd")) | own)


def _fixed(asked: Outline | SessionOptions, record: SnapshotRecord) -> dict[str, Any]:
    fixed = {name: getattr(record, name) for name in FIXED}
    for name in FIXED:
        if name in asked.model_fields_set and getattr(asked, name) not in (None, fixed[name]):
            theirs = "none" if fixed[name] is None else repr(fixed[name])
            raise InvalidAction(
                f"it cannot differ from the snapshot's, which is {theirs}; leave it out", field=name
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
