"""What tenants have used, as `goldcage usage` and the gateway report it."""

import csv
import io
from collections.abc import Iterator
from datetime import date
from typing import Literal

from pydantic import BaseModel, ConfigDict

FORMAT = 1
KEPT_DAYS = 400
USUAL_DAYS = 31
"""How many days a report covers, unless it is told where to begin."""

Grouping = Literal["tenant", "day", "risk"]
GROUPINGS: tuple[Grouping, ...] = ("tenant", "day", "risk")

_FORMULA = ("=", "+", "-", "@", "\t", "\r", "\n")


class UsageFigures(BaseModel):
    """What was used."""

    model_config = ConfigDict(frozen=True, use_attribute_docstrings=True, defer_build=True)

    jobs: int = 0
    """Those accepted. A session's opening and each of its steps is one."""
    attempts: int = 0
    """Those that ended, in any way."""
    cpu_seconds: float = 0
    memory_mb_seconds: float = 0
    """Each sandbox's `memory_mb`, times the seconds for which it was held."""
    session_seconds: float = 0
    egress_bytes: int = 0
    """Sent and received."""
    stored_bytes: int = 0
    """Content that was put in: inputs, uploads, and each attempt's output and files."""


class UsageRow(UsageFigures):
    """One group's usage. What the report is not grouped by is null, as is the risk of uploads."""

    tenant: str | None = None
    day: date | None = None
    """In UTC."""
    risk: str | None = None


class UsageReport(BaseModel):
    """Usage over a span of days, both ends included."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    version: int
    since: date
    until: date
    by: list[str]
    rows: list[UsageRow]
    total: UsageFigures

    @property
    def columns(self) -> list[str]:
        return [*self.by, *UsageFigures.model_fields]

    def to_csv(self) -> str:
        """Writes the rows, with no total, so that a column can be summed."""
        text = io.StringIO()
        csv.writer(text).writerows([self.columns, *map(self._cells, self.rows)])
        return text.getvalue()

    def _cells(self, row: UsageRow) -> Iterator[str]:
        for name in self.columns:
            match value := getattr(row, name):
                case None:
                    yield ""
                case float():  # Never with an exponent.
                    yield f"{value:.6f}".rstrip("0").removesuffix(".")
                case str() if value.lstrip(" ").startswith(_FORMULA):
                    yield f"'{value}"  # Or a spreadsheet would run it.
                case _:
                    yield str(value)
