"""What a worker's attempts share, and how long each waits for Redis or the store."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field

from goldcage_core.audit import AuditLog
from goldcage_core.policy import PolicyFile
from goldcage_workers.attempts.live_log import LogSender
from goldcage_workers.attempts.stages import Stages, kind_of_stages
from goldcage_workers.attempts.stalls import Stalls

BEFORE_BEGINNING = 20.0
"""Seconds that a request may be held up before the job is given back, as nothing is lost yet."""
ONCE_BEGUN = 3600.0
"""The same when the result would be lost. For Redis, the lease is abandoned sooner."""


def no_slot(*, needed_again: bool) -> AbstractContextManager[object]:
    """Stands for the lending of a slot, for an attempt that holds none."""
    return nullcontext()


@dataclass(frozen=True, kw_only=True)
class AttemptContext:
    """What a worker's attempts share."""

    policy: PolicyFile
    audit: AuditLog
    logs: LogSender
    stages: type[Stages] = field(default_factory=kind_of_stages)
    stalls: Stalls = field(default_factory=Stalls)
    lend_slot: Callable[..., AbstractContextManager[object]] = no_slot
    on_save: Callable[[str, bool, float], object] = lambda cause, succeeded, seconds: None
