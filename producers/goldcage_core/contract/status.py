"""The closed vocabularies of the contract. Each member equals its string."""

from enum import StrEnum


class Risk(StrEnum):
    """How strong a sandbox an action needs. Members are listed weakest first."""

    LOW = "low"
    MEDIUM = "medium"
    HIGH = "high"

    def below(self, other: "Risk") -> bool:
        """Whether this is the weaker of the two; `<` would compare the spelling."""
        order = list(Risk)
        return order.index(self) < order.index(other)


class Status(StrEnum):
    """Where a job stands. All but the first two are final."""

    QUEUED = "queued"
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    TIMED_OUT = "timed_out"
    OUT_OF_MEMORY = "out_of_memory"
    CANCELLED = "cancelled"
    DENIED = "denied"
    EXPIRED = "expired"
    LOST = "lost"
    ERROR = "error"

    @property
    def final(self) -> bool:
        return self not in (Status.QUEUED, Status.RUNNING)
