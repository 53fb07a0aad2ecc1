"""The contract's risks and statuses. Each member equals its string."""

from enum import StrEnum
from typing import Any, Self


class _Vocabulary(StrEnum):
    """A fixed list of words. Calling it refuses any other, so input stays strict."""

    @classmethod
    def unlisted(cls, text: str, final: bool = False) -> Self:
        """Makes a value for a later release's word. tolerance.py decides when."""
        word = str.__new__(cls, text)
        vars(word).update(_name_=text.upper(), _value_=text, _final=final)
        return word

    @property
    def known(self) -> bool:
        """Whether this release lists it."""
        return "_final" not in vars(self)

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        if self.known:
            return type(self), (self.value,)
        return self.unlisted, (self.value, vars(self)["_final"])


class Risk(_Vocabulary):
    """How strong a sandbox an action needs. Members are listed weakest first."""

    LOW = "low"
    MEDIUM = "medium"
    HIGH = "high"

    def below(self, other: "Risk") -> bool:
        """Says whether this is the weaker of the two; `<` would compare the spelling."""
        return _RANKS.index(self) < _RANKS.index(other)


_RANKS = tuple(Risk)


class Status(_Vocabulary):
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
        """Whether the job has finished."""
        return bool(vars(self).get("_final", self not in (Status.QUEUED, Status.RUNNING)))
