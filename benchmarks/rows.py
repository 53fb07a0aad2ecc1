"""The rows that a benchmark reports, and the targets that they are held to."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

MET, MISSED = "met", "MISSED"


class Broken(Exception):
    """Raised when a benchmark could not be run.

    A measured job failed, or something that the run needs is missing. Not a missed target.
    """


@dataclass(frozen=True)
class Target:
    """A bound that a score should meet."""

    bound: float
    at_most: bool = False

    def met_by(self, score: float) -> bool:
        return score <= self.bound if self.at_most else score >= self.bound


def at_least(bound: float) -> Target:
    return Target(bound)


def at_most(bound: float) -> Target:
    return Target(bound, at_most=True)


@dataclass(frozen=True)
class Bar:
    """A row's place in the chart."""

    panel: str
    label: str
    value: float
    ours: bool


@dataclass(frozen=True)
class Row:
    """One measurement, with its targets: a row of the report's table."""

    measure: str
    figure: str
    score: float | None = None
    """What the targets judge, written as `unit` says and followed by `against`."""
    unit: str = "x"
    against: str = ""
    must: Target | None = None
    aim: Target | None = None
    bar: Bar | None = None

    def cells(self) -> list[str]:
        compared = ""
        if self.score is not None and self.against:
            compared = f"{number(self.score)}{self.unit} {self.against}"
        return [self.measure, self.figure, compared, self._judge(self.must), self._judge(self.aim)]

    def _judge(self, target: Target | None) -> str:
        if target is None or self.score is None:
            return ""
        verdict = MET if target.met_by(self.score) else MISSED
        return f"{'≤' if target.at_most else '≥'} {target.bound:g}{self.unit}: {verdict}"


def number(value: float) -> str:
    """Formats a number with three significant digits, or all of the whole ones."""
    digits = 0 if abs(value) >= 99.95 else 1 if abs(value) >= 9.995 else 2
    return f"{value:,.{digits}f}"


def ms(seconds: float) -> str:
    return f"{number(seconds * 1000)} ms"


def mib(size: float) -> str:
    return f"{number(size / (1 << 20))} MiB"


def percentile(samples: Sequence[float], rank: int) -> float:
    """Returns a percentile by nearest rank, so it is always a time that was really seen."""
    return sorted(samples)[math.ceil(len(samples) * rank / 100) - 1]
