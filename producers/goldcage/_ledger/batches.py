"""What a `map` has delivered, and the records of named batches."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import count
from typing import TypedDict

from goldcage._ledger.records import moment
from goldcage._ledger.store import Store, milliseconds

BRIEFLY = 60
"""Seconds that a delivered result is kept."""
PAGE = 100


class Delivery(TypedDict):
    id: str
    index: int
    brief: bool


@dataclass(frozen=True, kw_only=True)
class Batch:
    tenant: str
    name: str
    created_at: datetime
    undelivered: int
    delivered: dict[str, int]
    """By status."""


class Batches:
    def __init__(self, store: Store) -> None:
        self._store = store

    def deliver(
        self, tenant: str, name: str | None, results: Sequence[Delivery], patience: float | None
    ) -> None:
        self._store.script(
            "deliver",
            batch=name and f"{tenant}:{name}",
            results=results,
            keep=milliseconds(BRIEFLY),
            patience=patience,
        )

    def all(self) -> Iterator[Batch]:
        for offset in count(0, PAGE):
            (page,) = self._store.script("batches", offset=offset, limit=PAGE)
            for each in page:
                tenant, name = each["batch"].split(":")
                flat = list(each["counts"])
                yield Batch(
                    tenant=tenant,
                    name=name,
                    created_at=moment(each["created"]),
                    undelivered=each["undelivered"],
                    delivered=dict(zip(flat[::2], map(int, flat[1::2]), strict=True)),
                )
            if len(page) < PAGE:
                return

    def delete(self, tenant: str, name: str) -> bool:
        """Forgets the batch and cancels its unfinished jobs. False if there was none."""
        known = False
        while True:
            (answer,) = self._store.script(
                "delete_batch", batch=f"{tenant}:{name}", limit=PAGE, keep=milliseconds(BRIEFLY)
            )
            known = known or bool(answer["known"])
            if not answer["more"]:
                return known
