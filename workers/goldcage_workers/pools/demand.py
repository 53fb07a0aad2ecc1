"""Decides which shapes are worth keeping warm, and how many of each."""

from collections import Counter, OrderedDict, deque
from dataclasses import dataclass, field
from typing import Any

from goldcage_workers.agent_link.sandbox import Shape
from goldcage_workers.pools.copies import Copy

MEMORY_SECONDS = 300.0
RESTING = 4
"""The usual shape's places when nothing is asked for, enough for one caller's quick run of jobs."""
BACKLOG_SECONDS = 1.0
"""How long a backlog lasts after its last sign."""
_FIRST_LEAD = 0.5
_NEW_WEIGHT = 0.25
_HISTORY_PER_PLACE = 8

Model = Shape | Copy
"""What a sandbox is made from."""


def described(model: Model) -> dict[str, Any]:
    """Gives a model as a worker reports it."""
    if isinstance(model, Copy):
        return described(model.shape) | {"snapshot": model.snapshot}
    limits = {"memory_mb": model.memory_mb, "cpus": model.cpus, "disk_mb": model.disk_mb}
    return {"image": model.image.name, **limits}


@dataclass
class _Arrivals:
    """The recent requests for one model."""

    latest: deque[float]
    """The times of those within one lead of the last."""
    peaks: deque[tuple[float, int]] = field(default_factory=deque)
    """The most that came within one lead, and when. Each is later and lower than the one before."""
    lead: float = _FIRST_LEAD
    """The seconds that it takes to replace a sandbox."""
    serial: int = 0
    """The last one's number among all requests."""
    repeated: bool = False

    def add(self, now: float) -> None:
        self.latest.append(now)
        while self.latest[0] < now - self.lead:
            self.latest.popleft()
        while self.peaks and self.peaks[-1][1] <= len(self.latest):
            self.peaks.pop()
        self.peaks.append((now, len(self.latest)))

    def fade(self, now: float) -> None:
        while self.peaks and self.peaks[0][0] + MEMORY_SECONDS <= now:
            self.peaks.popleft()


class Demand:
    """Decides how many sandboxes of each shape, and copies of each snapshot, to keep warm.

    Each needs as many as have lately been asked for in the time that it takes to replace one, and
    one more. For steady arrivals that is their rate times that time, and for a burst it is the
    burst. It reads no clock, and the times that it is given must not go back.
    """

    def __init__(self, size: int) -> None:
        self.usual: Shape | None = None
        self.backlog_ends = float("-inf")
        self._size = size
        self._arrivals: OrderedDict[Model, _Arrivals] = OrderedDict()
        self._requests = 0

    def record(self, model: Model, now: float) -> None:
        self._fade(now)
        if arrivals := self._arrivals.get(model):
            arrivals.repeated = True
            self._arrivals.move_to_end(model)
        else:
            arrivals = self._arrivals[model] = _Arrivals(deque(maxlen=self._size + 1))
        self._requests = arrivals.serial = self._requests + 1
        arrivals.add(now)

    def replaced(self, model: Model, seconds: float) -> None:
        """Notes how long it took to get one more ready."""
        if arrivals := self._arrivals.get(model):
            arrivals.lead += _NEW_WEIGHT * (seconds - arrivals.lead)

    def crowded(self, now: float) -> None:
        """Notes that more callers wait for a sandbox than there are processors to start them."""
        self.backlog_ends = now + BACKLOG_SECONDS

    def forget(self, model: Model) -> None:
        self._arrivals.pop(model, None)

    def next_change(self) -> float | None:
        """Says when `wanted` may next change by itself."""
        peaks = (each.peaks[0][0] for each in self._arrivals.values())
        return min((at + MEMORY_SECONDS for at in peaks), default=None)

    def wanted(self, now: float) -> Counter[Model]:
        self._fade(now)
        # Warming a shape that was asked for only once would double the cost of odd jobs.
        models = [
            (model, each.peaks[0][1] + 1)
            for model, each in reversed(self._arrivals.items())
            if each.repeated or model == self.usual
        ]
        places = _share_out(self._size, [need for _, need in models])
        wanted = Counter({model: count for (model, _), count in zip(models, places, strict=True)})
        if self.usual is not None:
            spare = self._size - sum(places)
            wanted[self.usual] += max(0, min(spare, RESTING - wanted[self.usual]))
        return +wanted

    def _fade(self, now: float) -> None:
        oldest = self._requests - self._size * _HISTORY_PER_PLACE
        for model, arrivals in list(self._arrivals.items()):
            arrivals.fade(now)
            if not arrivals.peaks or arrivals.serial <= oldest:
                del self._arrivals[model]


def _share_out(places: int, needs: list[int]) -> list[int]:
    """Meets the needs evenly, as far as the places go. An odd place goes to the earlier need."""
    level, unmet, left = 0, len(needs), places
    for need in sorted(needs):
        rise = min(need - level, left // unmet)
        level, left = level + rise, left - rise * unmet
        if level < need:
            break
        unmet -= 1
    shares = []
    for need in needs:
        odd = need > level and left > 0
        shares.append(min(need, level) + odd)
        left -= odd
    return shares
