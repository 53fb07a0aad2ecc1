"""Decides which shapes are worth keeping warm, and how many of each."""

from collections import Counter, deque
from typing import Any

from goldcage_workers.agent_link.sandbox import Shape
from goldcage_workers.pools.copies import Copy

MEMORY_SECONDS = 300.0
_HISTORY_PER_PLACE = 8

Model = Shape | Copy
"""What a sandbox is made from."""


def described(model: Model) -> dict[str, Any]:
    """Gives a model as a worker reports it."""
    if isinstance(model, Copy):
        return described(model.shape) | {"snapshot": model.snapshot}
    limits = {"memory_mb": model.memory_mb, "cpus": model.cpus, "disk_mb": model.disk_mb}
    return {"image": model.image.name, **limits}


class Demand:
    """Decides how many sandboxes of each shape, and copies of each snapshot, to keep warm.

    The pool mirrors the latest requests. Places that they leave go to the usual shape.
    """

    def __init__(self, size: int) -> None:
        self.usual: Shape | None = None
        self._size = size
        self._requests: deque[tuple[float, Model]] = deque(maxlen=size * _HISTORY_PER_PLACE)
        self._last: tuple[list[Model], Shape | None, Counter[Model]] = [], None, Counter()

    def record(self, shape: Model, now: float) -> None:
        self._requests.append((now, shape))

    def forget(self, shape: Model) -> None:
        others = [request for request in self._requests if request[1] != shape]
        self._requests = deque(others, self._requests.maxlen)

    def next_change(self) -> float | None:
        return self._requests[0][0] + MEMORY_SECONDS if self._requests else None

    def wanted(self, now: float) -> Counter[Model]:
        while self._requests and self._requests[0][0] + MEMORY_SECONDS <= now:
            self._requests.popleft()
        shapes = [shape for _, shape in reversed(self._requests)]
        # The pool asks at its every change, and the answer is mostly the last one.
        if (shapes, self.usual) != self._last[:2]:
            self._last = shapes, self.usual, self._share_out(shapes)
        return self._last[2].copy()

    def _share_out(self, shapes: list[Model]) -> Counter[Model]:
        seen = Counter(shapes)
        # Warming a shape that was asked for only once would double the cost of odd jobs.
        repeated = [shape for shape in shapes if seen[shape] > 1 or shape == self.usual]
        wanted = Counter(repeated[: self._size])
        if self.usual is not None:
            wanted[self.usual] += self._size - wanted.total()
        return +wanted
