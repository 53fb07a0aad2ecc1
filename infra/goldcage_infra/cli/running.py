"""Follows `run`'s one job from its start to its result."""

import sys
from collections.abc import Callable
from contextlib import closing, suppress

from goldcage import Action, Job, Result
from goldcage_core.errors import GoldcageError
from goldcage_infra.cli import outputs
from goldcage_infra.signals import uninterrupted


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
