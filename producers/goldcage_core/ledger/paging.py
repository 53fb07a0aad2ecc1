"""Lists jobs or sessions a page at a time, newest first."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from goldcage_core.contract.status import Status
from goldcage_core.errors import InvalidAction
from goldcage_core.explain import quote
from goldcage_core.ledger.records import Stored
from goldcage_core.ledger.redis.connection import RedisConnection

T = TypeVar("T", bound=Stored)

MAX_PAGE = 1000
RECORDS = 100
SCAN = 1000
"""Records that one script gives, and entries that it looks at, so that Redis is not held up."""
ROUNDS = 200
_FINAL = [status for status in Status if status.final]


@dataclass(frozen=True)
class Page(Generic[T]):
    """Some of a list's records, and the way to the rest."""

    items: list[T]
    next: str | None
    """The `before` of the next page. A page may be short, or empty, and still have one."""


def check_page(before: str | None, limit: int) -> None:
    """Raises `InvalidAction` unless a page may be asked for with these."""
    if before is not None and not re.fullmatch(r"[0-9]{1,15}", before):
        raise InvalidAction(
            f"{quote(before)} did not come from a page; leave it out", field="cursor"
        )
    if not 1 <= limit <= MAX_PAGE:
        raise InvalidAction(f"must be from 1 to {MAX_PAGE}, not {limit}", field="limit")


def page(
    connection: RedisConnection,
    model: type[T],
    indexes: Sequence[str],
    before: str | None,
    limit: int,
    *,
    sessions: bool = False,
) -> Page[T]:
    """Reads a page of what is in all of `indexes`. Newcomers never shift a later page."""
    check_page(before, limit)
    items: list[T] = []
    for _ in range(ROUNDS):
        answer, records = connection.script(
            "list",
            indexes=indexes,
            before=before,
            limit=min(limit - len(items), RECORDS),
            scan=SCAN,
            final=_FINAL,
            sessions=sessions,
        )
        items += map(model.model_validate_json, records)
        before = answer.get("before")
        if before is None or len(items) == limit:
            break
    return Page(items, before)


def every(read: Callable[..., Page[T]], **filters: object) -> Iterator[T]:
    """Gives the records of each page in turn. `read` takes `before`, `limit` and the filters."""
    before = None
    while True:
        found = read(before=before, limit=RECORDS, **filters)
        yield from found.items
        if not (before := found.next):
            return
