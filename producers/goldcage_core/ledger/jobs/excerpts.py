"""Looks into a job without fetching the whole of it: its spec, its report, the start of a file."""

from dataclasses import replace

from goldcage_core.contract.ids import not_found
from goldcage_core.ledger.content.reader import ContentReader
from goldcage_core.ledger.records import Part, Record, Report, Spec
from goldcage_core.ledger.redis.connection import RedisConnection


class Contents:
    """Reads the parts of one job that are kept beside its record."""

    def __init__(self, connection: RedisConnection, job: Record) -> None:
        self._job = job
        self._inputs = ContentReader(connection, job.id, "in", {}, job.stored_inputs)
        self._outputs = ContentReader(connection, job.id, "out", {})

    def spec(self) -> Spec:
        stored = self._inputs.value("spec")
        if stored is None:
            raise not_found(self._job.id)
        return Spec.model_validate_json(stored)

    def report(self) -> Report:
        """Reads the last attempt's report, which is empty until the job ends, or if it has none."""
        stored = self._outputs.value("report") if self._job.finished else None
        return Report.model_validate_json(stored or b"{}")

    def inputs(self) -> ContentReader:
        return self._inputs

    def outputs(self, report: Report) -> ContentReader:
        return replace(self._outputs, stored=report.stored)


def start_of(content_reader: ContentReader, part: Part, limit: int) -> bytes:
    """Reads at most the first `limit` bytes of a file."""
    data = bytearray()
    for piece in content_reader.read(part):
        data += piece
        if len(data) >= limit:
            break
    return bytes(data[:limit])
