"""Holds a session to the policy, and a step to its session."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from goldcage_core.contract.action import Action, an_action
from goldcage_core.contract.operation_jobs import as_action
from goldcage_core.contract.operations import FileOperation, Start, Step
from goldcage_core.contract.options import SHAPE, USUAL_CWD, within
from goldcage_core.contract.session import SessionOptions
from goldcage_core.errors import GoldcageError, InvalidAction
from goldcage_core.ledger.redis.connection import milliseconds
from goldcage_core.ledger.sessions import processes
from goldcage_core.ledger.sessions.records import FORMAT, SessionRecord
from goldcage_core.policy import Decision, Policy
from goldcage_core.policy.grants import above_ceiling

FIXED = ("image", "profile", "max_processes", *SHAPE)
NO_STORE = "a session is saved in the fleet's store, and there is none; set GOLDCAGE_STORE"


def check_allowed(
    decision: Decision, tenant: str, profile: str | None, times: Mapping[str, float]
) -> None:
    """Raises `InvalidAction` if the policy allows no session, or none with these `times`."""
    if decision.allowance.max_sessions == 0:
        raise InvalidAction(f"the policy allows tenant {tenant!r} no sessions")
    if not decision.profile or (most := decision.profile.max_lifetime) is None:
        return
    if most == 0:
        raise InvalidAction(f"{profile!r} allows no sessions", field="profile")
    name = "lifetime" if "lifetime" in times else "idle"
    if times.get(name, 0) > most:
        raise above_ceiling(name, times[name], most, profile)


def opening(options: SessionOptions, decision: Decision, tenant: str) -> dict[str, Any]:
    """Makes the start of a session's record. Raises `InvalidAction` if it may not be opened."""
    times = options.model_dump(include={"idle", "lifetime"}, exclude_unset=True)
    check_allowed(decision, tenant, options.profile, times)
    lifetime = times.get("lifetime") or max(options.lifetime, options.idle)
    if decision.profile and decision.profile.max_lifetime:
        lifetime = min(lifetime, decision.profile.max_lifetime)
    return {
        "version": FORMAT,
        "image": decision.image,
        "idle": milliseconds(options.idle),
        "lifetime": milliseconds(lifetime),
        **({"profile": options.profile} if options.profile else {}),
        **options.model_dump(include={"user", "max_processes"}, exclude_defaults=True),
        **options.model_dump(include={"durable", "on_idle", "on_deadline"}, exclude_defaults=True),
        **({} if options.deadline is None else {"deadline": milliseconds(options.deadline)}),
        **({"cwd": within(USUAL_CWD, options.cwd)} if options.cwd != USUAL_CWD else {}),
        **{name: decision.limits.get(name, getattr(options, name)) for name in SHAPE},
    }


def bound(session: SessionRecord, asked: Step, policy: Policy) -> tuple[Action, Decision]:
    """Gives its action its session's risk, image, profile, shape and labels, and decides that."""
    operation = isinstance(asked, FileOperation)
    action = an_action(as_action(asked) if isinstance(asked, FileOperation | Start) else asked)
    if action.kind == "wasm":
        raise InvalidAction(
            "a session runs Python, shell and commands; run it outside one", field="wasm"
        )
    if action.shell_name and action.gives("cwd"):
        raise InvalidAction("a shell keeps its own folder; use `cd` in the script", field="cwd")
    if not session.risk.known:  # It cannot be ranked, so the step cannot be judged.
        raise GoldcageError(
            f"session {session.id} runs at a risk that only a newer Goldcage knows; upgrade"
        )
    if action.risk and session.risk.below(action.risk):
        raise _fixed("risk", session.risk.value)
    # What is equal stays unsaid, as a worker's own ceiling may have lowered it for the session.
    fixed = {
        name: value for name in FIXED if (value := getattr(session, name)) != getattr(action, name)
    }
    for name, value in fixed.items():
        if action.gives(name) and getattr(action, name) is not None:
            raise _fixed(name, value)

    own = {
        "user": action.user if action.gives("user") else session.user,
        "cwd": within(session.cwd, action.cwd) if action.gives("cwd") else session.cwd,
    }
    fixed |= {name: value for name, value in own.items() if value != getattr(action, name)}
    labels = session.labels | action.labels
    step = action.model_copy(update={**fixed, "risk": session.risk, "labels": labels})
    if isinstance(asked, Start):
        decision = processes.decide(step, step.source, policy, session.tenant)
    else:
        decision = policy.decide(step, tenant=session.tenant, operation=operation)
    if decision.risk != session.risk:
        raise InvalidAction(
            f"{decision.risk_cause}, but the session runs at {session.risk}; "
            f"open a session at {decision.risk} risk for this step",
            field="risk",
        )
    reasons = [*decision.reasons[:-1], f"its session runs at {session.risk}"]
    # Only a durable session can go back to where it was before the step.
    repeatable = decision.repeatable and session.durable
    return step, replace(decision, reasons=reasons, repeatable=repeatable)


def _fixed(name: str, value: object) -> InvalidAction:
    return InvalidAction(
        f"a step cannot change its session's, which is {value!r}; "
        "leave it out, or open another session",
        field=name,
    )
