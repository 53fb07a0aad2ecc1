"""What a `map` has delivered, and the records of named batches."""

from collections.abc import Iterator, Sequence
from itertools import count

from goldcage_core.contract.batches import Batch, Delivery
from goldcage_core.contract.options import Options
from goldcage_core.contract.times import moment
from goldcage_core.ledger.redis.connection import RedisConnection, milliseconds

PAGE = 100


class Batches:
    """Notes deliveries, and lists and deletes named batches."""

    def __init__(self, connection: RedisConnection) -> None:
        self._connection = connection

    def deliver(
        self, tenant: str, name: str | None, results: Sequence[Delivery], patience: float | None
    ) -> None:
        batch = name and f"{tenant}:{name}"
        for at in range(0, len(results), PAGE):
            page = results[at : at + PAGE]
            self._connection.script("deliver", batch=batch, results=page, patience=patience)

    def all(self) -> Iterator[Batch]:
        for offset in count(0, PAGE):
            (page,) = self._connection.script("batches", offset=offset, limit=PAGE)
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
            (answer,) = self._connection.script(
                "delete_batch",
                batch=f"{tenant}:{name}",
                limit=PAGE,
                usual_keep=milliseconds(Options.model_fields["keep"].default),
            )
            known = known or bool(answer["known"])
            if not answer["more"]:
                return known
