"""Counts what an attempt or session has used of its allowance, and what was decided for it."""

import threading
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

from goldcage_core.contract.result import EgressDecision
from goldcage_core.policy import Profile
from goldcage_workers.egress.refusals import Refusal
from goldcage_workers.egress.requests import Place

MAX_PLACES = 50
"""Of allowed decisions, and again of refusals, so that neither can crowd out the other."""

UNKNOWN = Place("(unknown)", 0)
OTHERS = Place("(others)", 0)

Key = tuple[Place, bool, str]


class Tally:
    """Counts bytes and connections against the profile's limits, and records each decision."""

    def __init__(self, profile: Profile) -> None:
        self._profile = profile
        self._lock = threading.Lock()
        self._bytes = self._connections = 0
        self._decisions: dict[Key, EgressDecision] = {}
        self._counts = Counter[bool]()

    @property
    def decisions(self) -> list[EgressDecision]:
        with self._lock:
            return list(self._decisions.values())

    def take(self) -> list[EgressDecision]:
        """Returns the decisions since the last call. The allowance is not renewed."""
        with self._lock:
            decisions, self._decisions, self._counts = self._decisions, {}, Counter()
        return list(decisions.values())

    def spend(self, size: int) -> None:
        with self._lock:
            self._bytes += size
            if self._bytes > (most := self._profile.max_egress_mb) * (1 << 20):
                raise Refusal(f"the action has used up its profile's max_egress_mb ({most:g})")

    def connect(self) -> None:
        with self._lock:
            self._connections += 1
            if self._connections > (most := self._profile.max_connections):
                raise Refusal(f"the action has used up its profile's max_connections ({most})")

    def decide(self, place: Place, allowed: bool, reason: str) -> Key:
        """Counts one connection. Reasons are few, so the decisions are bounded."""
        with self._lock:
            if (place, allowed, reason) not in self._decisions:
                self._counts[allowed] += 1
                if self._counts[allowed] > MAX_PLACES:
                    place = OTHERS
            key = place, allowed, reason
            if old := self._decisions.get(key):
                self._decisions[key] = replace(old, connections=old.connections + 1)
            else:
                self._decisions[key] = EgressDecision(
                    host=place.host, port=place.port, allowed=allowed, reason=reason
                )
            return key

    def add(self, key: Key, sent: int = 0, received: int = 0, used: Iterable[str] = ()) -> None:
        with self._lock:
            # A connection may outlast the step that made it, and was counted there.
            place, allowed, reason = key
            old = self._decisions.get(key) or EgressDecision(
                host=place.host, port=place.port, allowed=allowed, reason=reason, connections=0
            )
            self._decisions[key] = replace(
                old,
                bytes_sent=old.bytes_sent + sent,
                bytes_received=old.bytes_received + received,
                secrets=tuple(sorted({*old.secrets, *used})),
            )
