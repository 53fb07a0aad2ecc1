"""Counts what an attempt or session has used of its allowance, and what was decided for it."""

import threading
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Protocol

from goldcage_core.contract.result import EgressDecision
from goldcage_core.policy import Profile
from goldcage_workers.egress.refusals import Hangup, Refusal
from goldcage_workers.egress.requests import Place

MAX_PLACES = 50
"""Of allowed decisions, and again of refusals, so that neither can crowd out the other."""

UNKNOWN = Place("(unknown)", 0)
OTHERS = Place("(others)", 0)
LISTED = "listed in the profile"

Key = tuple[Place, bool, str]


class Observer(Protocol):
    """Hears of traffic before it leaves, on the proxy's threads."""

    def decided(self, decision: EgressDecision) -> None:
        """Hears once of each place, and again of each further secret that goes there."""

    def may_send(self) -> bool:
        """Says whether anything more may be sent. It blocks while that is in doubt."""


@dataclass(frozen=True)
class Totals:
    """What has been used of the allowance, and the decisions that no step has reported yet."""

    size: int = 0
    connections: int = 0
    decisions: tuple[EgressDecision, ...] = ()


class Tally:
    """Counts bytes and connections against the profile's limits, and records each decision."""

    def __init__(self, profile: Profile, observer: Observer | None, before: Totals) -> None:
        self._profile, self._observer = profile, observer
        self._observed: set[EgressDecision] = set()
        self._observing = threading.Lock()
        self._lock = threading.Lock()
        self._bytes, self._connections = before.size, before.connections
        self._decisions: dict[Key, EgressDecision] = {
            (Place(each.host, each.port), each.allowed, each.reason): each
            for each in before.decisions
        }
        self._counts = Counter(each.allowed for each in before.decisions)

    def totals(self) -> Totals:
        with self._lock:
            return Totals(self._bytes, self._connections, tuple(self._decisions.values()))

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

    def reach(self, place: Place, reason: str) -> None:
        """Clears a connection to a server, before it is tried."""
        self._observe((place, True, reason))
        self._clear_to_send()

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
        if not allowed:
            self._observe(key)
        return key

    def add(self, key: Key, sent: int = 0, received: int = 0, used: Sequence[str] = ()) -> None:
        """Counts traffic. What is `sent` must be counted before it leaves."""
        for name in used:
            self._observe(key, name)
        if sent:
            self._clear_to_send()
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

    def _observe(self, key: Key, *secrets: str) -> None:
        (host, port), allowed, reason = key
        news = EgressDecision(host=host, port=port, allowed=allowed, reason=reason, secrets=secrets)
        # Held throughout, so that a second connection cannot leave before the first is on record.
        with self._observing:
            if self._observer and news not in self._observed:
                self._observer.decided(news)
                self._observed.add(news)

    def _clear_to_send(self) -> None:
        if self._observer and not self._observer.may_send():
            raise Hangup
