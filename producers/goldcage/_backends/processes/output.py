"""The calls that read a process's output: from its worker, and after its end from its job's log."""

import secrets
from collections.abc import Generator
from contextlib import closing
from functools import partial
from typing import Any, Literal

from goldcage._backends.base import Backend
from goldcage._backends.calls import LOOK_AGAIN, Call, Deadline, Sleep
from goldcage._backends.processes.position import Counts, Position
from goldcage._backends.processes.route import Outage, Route
from goldcage._backends.sessions import SessionBackend
from goldcage_core.contract import attach
from goldcage_core.contract.inbox import Inbox
from goldcage_core.contract.operations import Start
from goldcage_core.contract.result import LogChunk
from goldcage_core.errors import InvalidAction, StreamBroken
from goldcage_core.explain import quote

Since = Literal["start", "now"] | Counts

PAST_ALL: Counts = (1 << 53, 1 << 53)
"""What "now" is for a process that has ended."""


def counts_of(since: object) -> Counts | None:
    """Checks a caller's `since`. Only the process's worker knows what "now" is, so that is None."""
    match since:
        case "start":
            return 0, 0
        case "now":
            return None
        case [int(out), int(err)] if 0 <= out <= PAST_ALL[0] and 0 <= err <= PAST_ALL[1]:
            return out, err
    problem = 'must be "start", "now", or the bytes of stdout and of stderr to pass over'
    raise InvalidAction(f"{problem}, such as (120, 0); not {quote(since)}", field="since")


def written(route: Route, inbox: Inbox) -> Call[Counts]:
    """Yields how much the process has written so far."""
    counts = PAST_ALL
    with closing(_messages(route, None, False, inbox)) as messages:
        for message in messages:
            if isinstance(message, attach.Attached):
                counts = message.stdout, message.stderr
                break
            if isinstance(message, Sleep):
                yield message
    yield counts


def read(route: Route, since: Counts, follow: bool, lossless: bool, inbox: Inbox) -> Call[LogChunk]:
    """Yields the output after `since`: what there is, or with `follow` all until the result."""
    position, so_far, whole, attached = Position(since), None, False, False
    with closing(_messages(route, position, lossless, inbox)) as messages:
        for message in messages:
            match message:
                case attach.Output(stream, offset, data):
                    yield from position.accept(stream, offset, data)
                case attach.Attached():
                    attached = True
                    so_far = None if follow else so_far or (message.stdout, message.stderr)
                case attach.Ended():
                    whole = True
                case Sleep():
                    yield message
            if so_far and position.reached(so_far):
                return
    cuts = yield from route.jobs.cuts(route.job_id, inbox)
    if not (whole or since == PAST_ALL):
        with closing(route.jobs.logs(route.job_id, False, inbox)) as log:
            for each in log:
                if isinstance(each, LogChunk):
                    if attached and each.attempt != position.attempt:
                        position.begin((0, 0), each.attempt)
                    yield from position.accept_logged(each, cuts)
                else:
                    yield each
    yield from position.finish(cuts)


def of_any_job(
    jobs: Backend[Any], sessions: SessionBackend | None, job_id: str, follow: bool, inbox: Inbox
) -> Call[LogChunk]:
    """Yields a job's log. A process is followed on its worker, as its log stops at its head.

    With no `sessions`, the job is known not to be one.
    """
    if follow and sessions:
        job = yield from jobs.found(job_id, inbox)
        if job.op == Start.name and job.session and not job.finished_at:
            yield from jobs.begun(job_id, Deadline(None), inbox)
            route = Route(jobs, sessions.everyones(), job.session, job_id)
            yield from read(route, (0, 0), follow, False, inbox)
            return
    yield from jobs.logs(job_id, follow, inbox)


def _messages(
    route: Route, position: Position | None, lossless: bool, inbox: Inbox
) -> Generator[attach.Message | Sleep, Any, None]:
    """Yields the worker's messages until the process ends, attaching again after each break."""
    outage, wake = Outage(route.jobs.patience), partial(inbox.put, route.job_id)
    writer, first = secrets.token_bytes(attach.WRITER_BYTES), True
    # To attach again after a pause broke the stream would undo the pause.
    while attachment := (yield from route.attach(outage, wake, inbox, wake=first)):
        with closing(attachment):
            since = position.counts if position else None
            attachment.send(attach.Hello(writer, since, lossless=lossless))
            try:
                while True:
                    if not (messages := attachment.receive()):
                        yield Sleep(LOOK_AGAIN)
                        continue
                    outage.over()
                    if position and isinstance(answer := messages[0], attach.Attached):
                        if first:
                            position.attempt = answer.attempt
                        elif position.attempt != answer.attempt:
                            position.begin((0, 0), answer.attempt)
                            break
                    first = False
                    yield from messages
                    if isinstance(messages[-1], attach.Ended):
                        return
            except StreamBroken as error:
                outage.failed(error)
