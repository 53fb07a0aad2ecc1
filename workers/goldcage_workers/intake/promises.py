"""The memory that is promised on this host, by this process and by its peers."""

import math
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

from goldcage_workers.attempts.lease import Leases
from goldcage_workers.runtimes.host.board import Board, Post

MOST_NAMED = 12
"""Tenants that a post names, so that it fits its page. The smaller ones count as one."""
THE_REST = ""
BURST = 0.02
"""Seconds within which jobs that end together share a post."""


class Holding(NamedTuple):
    """What a tenant holds: memory on the whole host, and sessions in this process."""

    jobs_mb: int = 0
    sessions_mb: int = 0
    sessions: int = 0


def together(holdings: Iterable[Holding]) -> Holding:
    return Holding(*map(sum, zip(*holdings, strict=True)))


@dataclass(frozen=True)
class Promised:
    """The host's promises at one moment."""

    tenants: dict[str, Holding]
    jobs_mb: int
    """It includes `offered_mb`."""
    sessions_mb: int
    offered_mb: int
    """By peers, to jobs that they are claiming. Those may be any tenant's."""
    peers: list[Post]


class Promises:
    """Posts this process's promises on the board, and adds its peers' to them."""

    def __init__(self, leases: Leases, board: Board) -> None:
        self._leases, self.board = leases, board
        self._lock = threading.Lock()
        self._offered_mb, self._posted_at = 0, -math.inf
        self._peers: tuple[float, list[Post]] = -math.inf, []

    def read(self, within: float = 0) -> Promised:
        """The peers' part may be `within` seconds old. This process's own is always current."""
        (read_at, peers), now = self._peers, time.monotonic()
        if now - read_at >= within:
            self._peers = now, (peers := self.board.peers())
        tenants = self._own()
        for peer in peers:
            for tenant, jobs_mb, sessions_mb in peer.get("held", ()):
                so_far = tenants.get(tenant, Holding())
                tenants[tenant] = Holding(
                    so_far.jobs_mb + jobs_mb, so_far.sessions_mb + sessions_mb, so_far.sessions
                )
        whole, offered = together(tenants.values()), sum(peer.get("offered", 0) for peer in peers)
        return Promised(tenants, whole.jobs_mb + offered, whole.sessions_mb, offered, peers)

    @contextmanager
    def offering(self, memory_mb: int) -> Iterator[bool]:
        """Keeps peers from so much memory while jobs are claimed, and says whether it could.

        What is `read` inside the block shows whether it was there to be offered.
        """
        self._offered_mb = memory_mb
        try:
            yield self.post()
        finally:
            self._offered_mb = 0
            self.post()

    def job_ended(self) -> None:
        """Posts that, unless it has just posted, and another job's ending is about to."""
        just_now = time.monotonic() - self._posted_at < BURST
        if not (just_now and any(lease.has_result for lease in self._leases.jobs())):
            self.post()

    def post(self) -> bool:
        with self._lock:
            self._posted_at = time.monotonic()
            offered = self._offered_mb  # First, as an offer ends only after its leases begin.
            own = sorted(
                self._own().items(), key=lambda each: -each[1].jobs_mb - each[1].sessions_mb
            )
            if rest := own[MOST_NAMED:]:
                own[MOST_NAMED:] = [(THE_REST, together(holding for _, holding in rest))]
            held = [(tenant, each.jobs_mb, each.sessions_mb) for tenant, each in own]
            return self.board.post(held=held, offered=offered)

    def _own(self) -> dict[str, Holding]:
        tenants: dict[str, Holding] = {}
        for lease in self._leases.all():
            job = lease.claim.job
            jobs_mb, sessions_mb, sessions = tenants.get(job.tenant, (0, 0, 0))
            if not job.session:
                tenants[job.tenant] = Holding(jobs_mb + job.memory_mb, sessions_mb, sessions)
            elif job.opens_session:
                tenants[job.tenant] = Holding(jobs_mb, sessions_mb + job.memory_mb, sessions + 1)
        return tenants
