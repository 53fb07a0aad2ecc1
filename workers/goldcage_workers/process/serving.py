"""The worker process's life: it serves until it is told to leave, and then drains."""

import logging
import math
import os
import resource
import secrets
import socket
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Protocol

from goldcage_core.config.settings import Settings
from goldcage_core.contract.options import DAY
from goldcage_core.patience import patience
from goldcage_workers.attempts.stalls import Stalls
from goldcage_workers.aws.member import Member
from goldcage_workers.aws.settings import AwsSettings
from goldcage_workers.process.departure import archive_the_spool
from goldcage_workers.process.drain import LAST_WORDS
from goldcage_workers.process.signals import StopRequests
from goldcage_workers.process.worker import Worker
from goldcage_workers.settings import WorkerSettings

log = logging.getLogger(__name__)

SHUT_DOWN = "its worker was shut down"
SPOT = "its worker's Spot host was taken back"
DESCRIPTORS = 65_536
"""Each live stream holds two, so a shell's usual limit of 1,024 is soon reached."""


class Notices(Protocol):
    """What AWS has said about this host's end."""

    deadline: float

    @property
    def leaving(self) -> bool: ...


def serve(settings: Settings, options: WorkerSettings) -> None:
    """Serves one risk until a signal, or a notice from AWS. A second signal ends the grace."""
    requests = StopRequests()
    raise_descriptor_limit()
    with ExitStack() as stack:
        member = join_host(settings, options, requests, stack)
        make = partial(Worker, settings, options, stack, new_id(member), on_aws=member is not None)
        worker = start(make, requests, member)
        shown = worker.describe().model_dump(include={"id", "queue", "runtime", "slots"})
        log.info("worker ready", extra=shown)
        if member:
            member.start(busy=worker.busy, broken=worker.broken)
        serve_and_drain(worker, options, requests, member)


def raise_descriptor_limit() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, DESCRIPTORS)), hard))


def join_host(
    settings: Settings, options: WorkerSettings, requests: StopRequests, stack: ExitStack
) -> Member | None:
    """Takes on the duties that a worker has once, however many processes it runs."""
    aws = AwsSettings.load()
    member = stack.enter_context(Member(aws, options.risk)) if aws.fleet else None
    # After the worker's parts have closed, and while the group still hears from this host.
    stack.callback(archive_the_spool, settings, requests, member)
    return member


def new_id(member: Member | None) -> str:
    host = member.instance_id if member else socket.gethostname()
    return f"{host}-{os.getpid()}-{secrets.token_hex(2)}"


def start(make: Callable[[], Worker], requests: StopRequests, notices: Notices | None) -> Worker:
    """Makes the worker and starts it, or exits if it is told to leave first."""

    def exit_if_told() -> None:
        if requests.wait(0.001) or (notices and notices.leaving):
            raise SystemExit

    # Examining the host takes a while, and may have to wait for the store.
    with patience(None, exit_if_told, Stalls().waiting):
        worker = make()
    exit_if_told()
    worker.start()
    return worker


def serve_and_drain(
    worker: Worker, options: WorkerSettings, requests: StopRequests, notices: Notices | None
) -> None:
    while not (signalled := requests.wait(0.25)) and not (notices and notices.leaving):
        pass
    worker.start_draining()
    # A termination hook waits for as long as the jobs take, and the sessions take to be saved.
    ends = time.monotonic() + options.grace if signalled else math.inf
    hurry_at = time.monotonic() + DAY  # A termination hook lasts an hour longer.
    hurried_them = False
    while not worker.drain.wait_until_idle(0.05):
        if requests.wait(0.001):
            ends = time.monotonic() + options.grace if ends == math.inf else 0
        left = min(ends, notices.deadline if notices else math.inf) - time.monotonic()
        if left <= 0:
            break
        if not hurried_them and (left <= options.grace / 2 or time.monotonic() >= hurry_at):
            hurried_them = True
            worker.drain.move_sessions(short_of_time=True)

    def hurried() -> bool:
        # A Spot host cannot wait out an outage, and needs its last seconds for the audit log.
        late = notices is not None and time.monotonic() >= notices.deadline + LAST_WORDS
        return late or requests.wait(0.001)

    why = SPOT if notices and notices.deadline < math.inf else SHUT_DOWN
    worker.drain.stop_attempts(why, hurried)
