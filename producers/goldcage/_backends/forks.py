"""A fork, which is a short-lived snapshot and the sessions that are opened from it."""

from contextlib import ExitStack, closing
from functools import partial
from typing import Any

from goldcage._backends.base import Backend
from goldcage._backends.calls import Call, Deadline, Sleep, Waits
from goldcage._backends.leaving import tidy
from goldcage._backends.sessions import SessionBackend, check_opened, result_of
from goldcage_core.contract.inbox import Inbox
from goldcage_core.contract.operations import MAX_KEEP, Open, TakeSnapshot
from goldcage_core.contract.session_info import SessionInfo
from goldcage_core.contract.snapshots import Snapshot
from goldcage_core.errors import InvalidAction, WaitTimeout
from goldcage_core.explain import quote

MAX_COPIES = 256
KEEP = 3600
"""Seconds that the snapshot lasts, beyond the caller's `wait`, if nobody is left to delete it."""


def fork(
    jobs: Backend[Any],
    sessions: SessionBackend,
    session_id: str,
    count: int,
    wait: float | None,
    inbox: Inbox,
) -> Call[list[str]]:
    """Yields the ids of `count` open copies. If any cannot be opened, none is left."""
    if type(count) is not int or not 1 <= count <= MAX_COPIES:
        problem = f"must be a whole number from 1 to {MAX_COPIES}, not {quote(count)}"
        raise InvalidAction(problem, field="count")
    deadline = Deadline(wait)

    def take(keep: float) -> Waits[Snapshot]:
        return _taken(sessions.perform(session_id, TakeSnapshot(keep=keep), inbox), deadline)

    try:
        snapshot = yield from take(min(KEEP + (wait or 0), MAX_KEEP))
    except InvalidAction as refusal:  # Through a gateway, only a refusal shows `max_keep`.
        if refusal.field != "keep" or not refusal.ceiling:
            raise
        snapshot = yield from take(refusal.ceiling)
    with ExitStack() as stack:
        stack.callback(tidy, partial(jobs.delete_snapshot, snapshot.id))
        with jobs.within(deadline):
            opening = _like(sessions.info(session_id), snapshot)
        # All are queued before any is waited for, so that they open side by side.
        copies = [stack.enter_context(sessions.queued(opening, deadline)) for _ in range(count)]
        for copy in copies:
            check_opened(sessions, (yield from result_of(jobs._await(copy, deadline, inbox))))
        yield copies


def _taken(call: Call[Snapshot], deadline: Deadline) -> Waits[Snapshot]:
    """Waits for the snapshot. Past the deadline, closing the call cancels its job."""
    with closing(call):
        found = []
        for step in call:
            if isinstance(step, Snapshot):
                found.append(step)
            elif deadline.passed:
                reason = "its snapshot, which follows the earlier steps, was not yet taken"
                message = f"the session was not forked after {deadline.wait:g} s: {reason}"
                raise WaitTimeout(message, waited=deadline.wait, reason=reason)
            elif isinstance(step, Sleep):
                yield deadline.sleep(step.seconds, step.gather)
    return found[0]


def _like(parent: SessionInfo, snapshot: Snapshot) -> Open:
    """Gives a copy those of its parent's options that the snapshot does not."""
    return Open.of(
        snapshot=snapshot.id,
        labels=parent.labels,
        idle=min(parent.idle, parent.lifetime),  # A profile may have lowered only the lifetime.
        lifetime=parent.lifetime,
        on_idle=parent.on_idle,
        deadline=parent.deadline,
        on_deadline=None if parent.on_deadline == "expire" else parent.on_deadline,
        durable=parent.durable,
    )
