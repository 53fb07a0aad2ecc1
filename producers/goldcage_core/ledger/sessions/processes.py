"""Holds a session's process to the policy. Producers and workers both judge it here."""

from dataclasses import replace
from typing import TypeVar

from goldcage_core.contract.action import Outline
from goldcage_core.contract.operations import Start, Step, Watch
from goldcage_core.contract.options import DAY
from goldcage_core.errors import InvalidAction
from goldcage_core.ledger.records import ProcessSpec
from goldcage_core.policy import Decision, Policy

Judged = TypeVar("Judged", bound=Outline)


LANE = "processes"
"""They have a lane of their own, so that no step is queued behind many of them."""
PROCESS_LOG = 64 * 1024
"""What a process with no more than the usual `max_output` reserves for its log at the start.

Many run at once and for long, and most write little. One that writes more reserves it as it goes.
"""


def spec_of(asked: Step) -> ProcessSpec | None:
    """Gives None for what takes its turn among the steps."""
    if isinstance(asked, Start):
        return ProcessSpec(terminal=asked.terminal, timed=asked.action.gives("timeout"))
    return ProcessSpec() if isinstance(asked, Watch) else None


def decide(action: Outline, text: bytes, policy: Policy, tenant: str) -> Decision:
    """Decides a process whose script is `text`. Raises `InvalidAction` if it may not run.

    If it gives no timeout and its profile has a ceiling, that is among the decision's `limits`.
    """
    if action.cpu_timeout is not None:
        raise InvalidAction(
            "a process's processor time is not told apart from its session's; "
            "give it a timeout, or run it as a step",
            field="cpu_timeout",
        )
    if action.retries:
        raise InvalidAction(
            "a process runs once, as its input cannot be replayed; leave retries out",
            field="retries",
        )
    decision = policy.decide(as_judged(action, policy), tenant=tenant, text=text)
    if action.gives("timeout") or not (most := _ceiling(action, policy)):
        return decision
    return replace(
        decision,
        limits=decision.limits | {"timeout": most},
        reasons=[f"the profile lowers timeout to {most:.10g}", *decision.reasons],
    )


def as_judged(action: Judged, policy: Policy) -> Judged:
    """Gives one with no timeout the longest that it may have, so that rules see what it gets."""
    if action.gives("timeout"):
        return action
    return action.model_copy(update={"timeout": min(_ceiling(action, policy) or DAY, DAY)})


def _ceiling(action: Outline, policy: Policy) -> float | None:
    profile = policy.profiles.get(action.profile or "")
    return profile.max_timeout if profile else None
