"""Holds a session to the policy, and a step to its session."""

from dataclasses import replace
from typing import Any

from goldcage_core.contract.action import Action, an_action
from goldcage_core.contract.options import Options
from goldcage_core.contract.session import SessionOptions
from goldcage_core.errors import GoldcageError, InvalidAction
from goldcage_core.ledger.redis.connection import milliseconds
from goldcage_core.ledger.sessions.records import FORMAT, SessionRecord
from goldcage_core.policy import Decision, Policy
from goldcage_core.policy.grants import above_ceiling

SHAPE = ("memory_mb", "cpus", "disk_mb")
FIXED = ("image", "profile", *SHAPE)


def check_allowed(decision: Decision, tenant: str, profile: str | None) -> None:
    """Raises `InvalidAction` if the policy allows the tenant, or the profile, no sessions."""
    if decision.allowance.max_sessions == 0:
        raise InvalidAction(f"the policy allows tenant {tenant!r} no sessions")
    if decision.profile and decision.profile.max_lifetime == 0:
        raise InvalidAction(f"{profile!r} allows no sessions", field="profile")


def opening(options: SessionOptions, decision: Decision, tenant: str) -> dict[str, Any]:
    """Makes the start of a session's record. Raises `InvalidAction` if it may not be opened."""
    check_allowed(decision, tenant, options.profile)
    lifetime, most = options.lifetime, decision.profile and decision.profile.max_lifetime
    if most and lifetime > most:
        if lifetime != SessionOptions.model_fields["lifetime"].default:
            raise above_ceiling("lifetime", lifetime, most, options.profile)
        lifetime = most
    return {
        "version": FORMAT,
        "image": decision.image,
        "idle": milliseconds(options.idle),
        "lifetime": milliseconds(lifetime),
        **({"profile": options.profile} if options.profile else {}),
        **{name: decision.limits.get(name, getattr(options, name)) for name in SHAPE},
    }


def bound(session: SessionRecord, action: Action, policy: Policy) -> tuple[Action, Decision]:
    """Gives the action its session's risk, image, profile, shape and labels, and decides it."""
    an_action(action)
    if action.kind == "wasm":
        raise InvalidAction(
            "a session runs Python, shell and commands; run it outside one", field="wasm"
        )
    if not session.risk.known:  # It cannot be ranked, so the step cannot be judged.
        raise GoldcageError(
            f"session {session.id} runs at a risk that only a newer Goldcage knows; upgrade"
        )
    if action.risk and session.risk.below(action.risk):
        raise _fixed("risk", session.risk.value)
    fixed = {name: getattr(session, name) for name in FIXED}
    for name, value in fixed.items():
        # A default says nothing: an action's JSON cannot tell it from an option left out.
        if getattr(action, name) not in (value, Options.model_fields[name].default):
            raise _fixed(name, value)

    labels = session.labels | action.labels
    step = action.model_copy(update={**fixed, "risk": session.risk, "labels": labels})
    decision = policy.decide(step, tenant=session.tenant)
    if decision.risk != session.risk:
        raise InvalidAction(
            f"{decision.risk_cause}, but the session runs at {session.risk}; "
            f"open a session at {decision.risk} risk for this step",
            field="risk",
        )
    reasons = [*decision.reasons[:-1], f"its session runs at {session.risk}"]
    return step, replace(decision, reasons=reasons, repeatable=False)


def _fixed(name: str, value: object) -> InvalidAction:
    return InvalidAction(
        f"a step cannot change its session's, which is {value!r}; "
        "leave it out, or open another session",
        field=name,
    )
