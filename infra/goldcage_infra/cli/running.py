"""Submits `run`'s one action, and follows it to its result."""

import sys
from collections.abc import Callable
from contextlib import closing, suppress

from goldcage import Action, Client, Job, Result
from goldcage_core.contract.options import MIB
from goldcage_core.errors import GoldcageError, InvalidAction, KeyConflict
from goldcage_core.policy import Policy
from goldcage_infra.cli import outputs
from goldcage_infra.signals import uninterrupted

MOST_OUTPUT = 64 * MIB
"""The most that `max_output` may be."""


def submit(cage: Client, action: Action, policy: Policy | None, tenant: str, *, widen: bool) -> Job:
    """Submits the action; with `widen`, with as much room for output as the policy gives freely.

    Through a gateway there is no `policy` to read, and only a refusal shows a ceiling.
    """
    room: float = MOST_OUTPUT if widen else 0
    while room > action.max_output:
        wide = action.model_copy(update={"max_output": int(room)})
        try:
            if policy and _risk(policy, wide, tenant) != _risk(policy, action, tenant):
                break
            return cage.submit(wide)
        except KeyConflict:  # The key may be that of the same action, as a client submits it.
            break
        except InvalidAction as refusal:
            if refusal.field not in (None, "max_output"):  # A rule's denial names no field.
                raise
            room = refusal.ceiling if refusal.ceiling and refusal.ceiling < room else 0
    return cage.submit(action)


def _risk(policy: Policy, action: Action, tenant: str) -> str:
    return policy.decide(action, tenant=tenant).risk


def follow(start: Callable[[], Job], action: Action, *, live: bool) -> Result:
    """Starts the job and waits for it, writing its output if `live`. A failure here cancels it."""
    # A file or a pipe could not take back what an attempt wrote that is then retried.
    hold = live and bool(action.retries) and not outputs.to_terminal()
    job, wrote = None, set[int]()
    try:
        # Or a signal could fall between the job's acceptance and our learning its id.
        with uninterrupted():
            job = start()
        if live:
            with closing(job.logs(follow=True)) as chunks:
                wrote = outputs.relay(c for c in chunks if not (hold and c.stream == "stdout"))
        result = job.result()
        if hold and sys.stdout:
            sys.stdout.buffer.write(result.stdout)
        if not action.retries:
            outputs.check_written_once(wrote, result)
        return result
    except BaseException:
        if job and not action.key:  # With a key, it may be another caller's too.
            with suppress(GoldcageError):
                job.cancel()
        raise
