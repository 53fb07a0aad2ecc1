"""Looks into a job without fetching the whole of it: its spec, its report, the start of a file."""

from goldcage._ledger.blobs import Shelf
from goldcage._ledger.records import Part, Record, Report, Spec
from goldcage._ledger.results import not_found
from goldcage._ledger.store import Store, key


class Contents:
    def __init__(self, store: Store, job: Record) -> None:
        self._store, self._job = store, job

    def spec(self) -> Spec:
        stored = self._field("in", "spec")
        if stored is None:
            raise not_found(self._job.id)
        return Spec.model_validate_json(stored)

    def report(self) -> Report:
        """Empty until the job has finished, and if no worker reported on its last attempt."""
        stored = self._field("out", "report") if self._job.finished else None
        return Report.model_validate_json(stored or b"{}")

    def inputs(self) -> Shelf:
        return Shelf(self._store, self._job.id, "in", {}, self._job.stored_inputs)

    def outputs(self, report: Report) -> Shelf:
        return Shelf(self._store, self._job.id, "out", {}, report.stored)

    def _field(self, side: str, field: str) -> bytes | None:
        name = key("job", self._job.id, side)
        stored = self._store.call(lambda redis: redis.hget(name, field))
        return stored if isinstance(stored, bytes) else None


def start_of(shelf: Shelf, part: Part, limit: int) -> bytes:
    """At most the first `limit` bytes."""
    data = bytearray()
    for piece in shelf.read(part):
        data += piece
        if len(data) >= limit:
            break
    return bytes(data[:limit])
