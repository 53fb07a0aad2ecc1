"""Holds builds, and jobs on tenants' images, to the policy."""

from collections.abc import Iterable
from dataclasses import replace

from goldcage_core import dockerfile
from goldcage_core.contract import build_jobs
from goldcage_core.contract.action import Action, Outline
from goldcage_core.errors import InvalidAction
from goldcage_core.policy import Decision, Policy

NO_STORE = (
    "tenants' images live in the store, and this fleet has none; "
    "ask the operator to set GOLDCAGE_STORE"
)
USUAL = {"timeout": 1800, "memory_mb": 2048, "cpus": 2, "disk_mb": 8192, "max_output": 4 << 20}
"""A build's limits if it names none, and its profile has no lower ceiling."""


def with_usual_limits(action: Action, policy: Policy) -> Action:
    profile = policy.profiles.get(action.profile or "")
    ceilings = profile.ceilings if profile else {}
    unsaid = (name for name in USUAL if not action.gives(name))
    return action.model_copy(
        update={name: min(USUAL[name], ceilings.get(name, USUAL[name])) for name in unsaid}
    )


def decide(job: Outline, text: bytes, policy: Policy, tenant: str) -> Decision:
    """Decides a build, whose Dockerfile is `text`. Raises `InvalidAction` if it may not run."""
    try:
        decision = policy.decide(job, tenant=tenant, text=text)
    except InvalidAction as error:
        if error.field not in ("user", "shell"):
            raise
        raise InvalidAction(
            "a build runs as root, which the policy refuses with root = false, at low risk and "
            "under a list of tools; use another profile or risk, or ask the operator"
        ) from None
    if decision.profile and decision.profile.image:
        raise InvalidAction(
            f"{job.profile!r} runs {decision.profile.image!r} only, so it cannot build; "
            "use a profile that names no image",
            field="profile",
        )
    dockerfile.check(build_jobs.read(job.args, text)[1], policy.registries)
    return decision


def with_bases(
    decision: Decision,
    bases: Iterable[str],
    job: Outline,
    text: bytes,
    policy: Policy,
    *,
    tenant: str,
    operation: bool = False,
) -> Decision:
    """Decides a job again on each of the operator's images that its own was made from.

    So a copy under another name escapes no rule.
    """
    for name in bases:
        on_base = job.model_copy(update={"image": name})
        other = policy.decide(on_base, tenant=tenant, text=text, operation=operation)
        if decision.risk.below(other.risk):
            reasons = [*decision.reasons, other.reasons[-1]]
            decision = replace(
                decision, risk=other.risk, risk_cause=other.risk_cause, reasons=reasons
            )
    return decision
