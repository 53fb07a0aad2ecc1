"""Follows a command's one action from its start to its result, as a job or as a process."""

import sys
from contextlib import closing, suppress
from typing import NamedTuple

from goldcage import Action, Client, Result, Session
from goldcage.cli_api import start_for_most_output, submit_for_most_output, tidy
from goldcage_core.contract.status import Status
from goldcage_core.errors import GoldcageError, InvalidAction
from goldcage_infra.cli import keyboard, outputs
from goldcage_infra.cli.attached import Attached
from goldcage_infra.cli.standard_input import StandardInput
from goldcage_infra.signals import uninterrupted


class Ended(NamedTuple):
    """A result, and whether all of its streams reached the user."""

    result: Result
    whole: bool


def as_job(cage: Client, action: Action, *, live: bool) -> Ended:
    """Submits the job and waits for it, writing its output if `live`. A failure here cancels it."""
    # A file or a pipe could not take back what an attempt wrote that is then retried.
    hold = live and bool(action.retries) and not outputs.to_terminal()
    job, wrote = None, set[int]()
    try:
        # Or a signal could fall between the job's acceptance and our learning its id.
        with uninterrupted():
            job = submit_for_most_output(cage, action)
        if live:
            with closing(job.logs(follow=True)) as chunks:
                wrote = outputs.relay(c for c in chunks if not (hold and c.stream == "stdout"))
        result = job.result()
        if hold and sys.stdout:
            sys.stdout.buffer.write(result.stdout)
        if not action.retries:
            outputs.check_written_once(wrote, result)
        return Ended(result, outputs.tell_of_cuts(result))
    except BaseException:
        if job and not action.key:  # With a key, it may be another caller's too.
            with suppress(GoldcageError):
                job.cancel()
        raise


def as_process(
    session: Session,
    action: Action,
    stdin: StandardInput,
    *,
    tty: bool,
    live: bool = True,
    cancel: bool = False,
) -> Ended:
    """Starts the process and waits for it, sending it `stdin`.

    With `cancel`, a failure here cancels it. That is for a session which stays open.
    """
    process = start_for_most_output(session, action, tty and keyboard.size())
    try:
        if process.pid is None and process.state() == Status.DENIED:
            raise InvalidAction(f"the worker refused it: {process.result().error}")
        stdin.sending = True
        attached = Attached(process, stdin, tty=tty, live=live)
        result = attached.result()
    except BaseException:
        if cancel:
            tidy(process.cancel)
        raise
    if not live:
        return Ended(result, outputs.tell_of_cuts(result))
    # What the result has cut does not matter, as a follower is sent that too.
    for stream, size in (+attached.dropped).items():
        outputs.tell_of_gap(stream, size)
    return Ended(result, not attached.dropped.total())
