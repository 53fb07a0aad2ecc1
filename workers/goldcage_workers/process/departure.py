"""A worker's last duty: the audit log must not go with its host."""

import math
import time

from goldcage_core.audit.shipping import ship_what_is_left
from goldcage_core.config.settings import Settings
from goldcage_workers.aws.member import SPOT_MARGIN, Member
from goldcage_workers.process.signals import StopRequests

LINGER = 60.0
"""Seconds for the archive after a signal. The unit's `TimeoutStopSec` allows for it."""


def archive_the_spool(settings: Settings, requests: StopRequests, member: Member | None) -> None:
    """Tries for as long as the host lasts, which a termination hook's heartbeats prolong.

    Without a notice, or after a signal, it has `LINGER`. A second signal ends it.
    """
    if not (member or requests.taken):  # Nothing says that the host is going.
        return
    ends = math.inf

    def time_left() -> bool:
        nonlocal ends
        requests.wait(0.001)
        now = time.monotonic()
        if requests.taken or not (member and member.leaving):
            ends = min(ends, now + LINGER)
        host_goes = member.deadline + SPOT_MARGIN if member else math.inf
        return requests.taken < 2 and now < min(ends, host_goes)

    ship_what_is_left(settings, time_left, insist=bool(member and member.leaving))
