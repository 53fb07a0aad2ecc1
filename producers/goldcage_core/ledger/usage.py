"""Reads the ledger's counts of what tenants use (_usage.lua)."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from datetime import date, timedelta
from typing import Any

from goldcage_core.contract.usage_report import (
    FORMAT,
    GROUPINGS,
    KEPT_DAYS,
    USUAL_DAYS,
    Grouping,
    UsageFigures,
    UsageReport,
    UsageRow,
)
from goldcage_core.errors import InvalidAction
from goldcage_core.ledger.records import Used
from goldcage_core.ledger.redis.connection import RedisConnection

_EPOCH = date(1970, 1, 1)


class UsageCounts:
    """Reports usage by tenant, day and risk."""

    def __init__(self, connection: RedisConnection) -> None:
        self._connection = connection

    def report(
        self,
        *,
        tenant: str | None = None,
        since: date | None = None,
        until: date | None = None,
        by: Collection[Grouping] = GROUPINGS,
    ) -> UsageReport:
        """Sums the counts of one tenant, or of all. Today is Redis's."""
        today = _day(self._connection.script("usage")[0]["today"])
        until = until or max(today, since or today)
        if since and until < since:
            raise InvalidAction(f"{until} is before {since}; swap the two days", field="until")
        since = since or date.fromordinal(max(1, until.toordinal() - USUAL_DAYS + 1))
        names = [name for name in GROUPINGS if name in by]

        groups: dict[tuple[str, ...], Counter[str]] = defaultdict(Counter)
        total = Counter[str]()
        first = max(_number(since), _number(today) - KEPT_DAYS + 1)
        last = _number(min(until, today))
        while first <= last:
            (page,) = self._connection.script("usage", first=first, last=last, tenant=tenant)
            for day, whose, counts in page["counts"]:
                for field, count in zip(counts[::2], counts[1::2], strict=True):
                    risk, _, figure = field.rpartition(":")
                    place = {"tenant": whose, "day": _day(day).isoformat(), "risk": risk}
                    groups[tuple(place[name] for name in names)][figure] += int(count)
                    total[figure] += int(count)
            first = page["next"]

        rows = [
            UsageRow.model_validate(
                {name: value or None for name, value in zip(names, group, strict=True)}
                | _figures(groups[group])
            )
            for group in sorted(groups)
        ]
        return UsageReport(
            version=FORMAT,
            since=since,
            until=until,
            by=list(names),
            rows=rows,
            total=UsageFigures.model_validate(_figures(total)),
        )


def _figures(counts: Mapping[str, int]) -> dict[str, Any]:
    used = vars(Used.model_validate(counts).usage())
    return used | {name: counts.get(name, 0) for name in ("jobs", "attempts")}


def _day(number: int) -> date:
    return _EPOCH + timedelta(number)


def _number(day: date) -> int:
    return (day - _EPOCH).days
