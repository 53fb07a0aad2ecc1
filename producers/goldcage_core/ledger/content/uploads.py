"""Files sent to the gateway ahead of their jobs, and single files that jobs returned.

An upload is laid out as the input of a job that never comes, so it is read and swept as one.
A job takes its own copy.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import chain
from typing import Any

from goldcage_core.contract.ids import checked, is_id, new_id
from goldcage_core.contract.options import MAX_FILE_BYTES, MAX_STORED_BYTES
from goldcage_core.errors import GoldcageError, Overloaded, QuotaExceeded, Unavailable
from goldcage_core.ledger.audit_queue import AuditQueue
from goldcage_core.ledger.content import room
from goldcage_core.ledger.content.overflow import LARGE, inputs_of
from goldcage_core.ledger.content.packing import StoredContent
from goldcage_core.ledger.content.reader import ContentReader, Tally, split
from goldcage_core.ledger.records import Part, Report, Stored, StoredFiles
from goldcage_core.ledger.redis.connection import RedisConnection, milliseconds
from goldcage_core.policy.tenants import Allowance

VERSION = 1
UPLOAD_SECONDS = 900
MAX_UPLOADS = 10_000
"""Of one tenant at a time."""


class Upload(Stored):
    """The record of a file that was sent ahead of its job."""

    version: int = VERSION
    id: str
    tenant: str
    part: Part
    stored: bool
    """Whether it is in the store, not in Redis."""


class Uploads:
    """Stores and finds uploads, within each tenant's quota."""

    def __init__(self, connection: RedisConnection, quota: int) -> None:
        self._connection, self._quota = connection, quota
        self.largest = min(quota, MAX_STORED_BYTES if connection.objects else MAX_FILE_BYTES)

    def put(
        self, tenant: str, content: Iterable[bytes], keep: float, allowance: Allowance | None = None
    ) -> tuple[Upload, int]:
        """Stores all of `content` or none. Gives the upload, and when it expires."""
        allowance = allowance or Allowance()
        upload_id, objects, size = new_id(), self._connection.objects, 0
        rest, start = iter(content), bytearray()
        while objects and len(start) <= LARGE and (data := next(rest, None)) is not None:
            start += data
        stored, whole = len(start) > LARGE, chain([bytes(start)], rest)

        def count(*field: bytes | str, seconds: float = UPLOAD_SECONDS, first: bool = False) -> int:
            args = {"id": upload_id, "tenant": tenant, "stored": stored, "first": first}
            return self._count(field, allowance, **args, size=size, keep=milliseconds(seconds))

        def counted() -> Iterator[bytes]:
            nonlocal size
            for data in whole:
                size += len(data)
                if stored:
                    count()
                yield data

        try:
            count(first=True)
            if objects and stored:
                objects.put(f"{inputs_of(upload_id)}0", tally := Tally(counted()))
                part = tally.part(0)
            else:
                part = split(0, counted(), count)
            upload = Upload(id=upload_id, tenant=tenant, part=part, stored=stored)
            return upload, count("record", upload.model_dump_json(), seconds=keep)
        except BaseException as error:
            if isinstance(error, Overloaded):
                AuditQueue(self._connection).refused([(tenant, error)])
            with suppress(GoldcageError):  # Then it expires.
                self._drop(upload_id, tenant, stored)
            raise

    @contextmanager
    def passing(
        self, tenant: str, content: Iterable[bytes], allowance: Allowance
    ) -> Iterator[StoredContent]:
        """Keeps `content` while a job is submitted with it, as an input needs its digest first."""
        kept, _ = self.put(tenant, content, UPLOAD_SECONDS, allowance)
        try:
            yield self.content(kept)
        finally:
            with suppress(GoldcageError):  # Then it expires.
                self.delete(kept)

    def find(self, upload_id: str) -> Upload | None:
        if not is_id(upload_id):
            return None
        record = self._connection.call(
            lambda redis: redis.hget(self._connection.key("job", upload_id, "file"), "record")
        )
        found = Upload.model_validate_json(record) if isinstance(record, bytes) else None
        return found if found and found.version <= VERSION else None

    def content(self, upload: Upload) -> StoredContent:
        stored = StoredFiles(folder=inputs_of(upload.id), slots=[0]) if upload.stored else None
        return StoredContent(
            ContentReader(self._connection, upload.id, "file", {}, stored), upload.part
        )

    def delete(self, upload: Upload) -> None:
        self._drop(upload.id, upload.tenant, upload.stored)

    def _drop(self, upload_id: str, tenant: str, stored: bool) -> None:
        self._connection.script("upload", drop=True, id=upload_id, tenant=tenant, stored=stored)

    def _count(self, field: tuple[bytes | str, ...], allowance: Allowance, **args: Any) -> int:
        limits = room.limits(self._connection, allowance)
        (answer,) = self._connection.script(
            "upload", *field, quota=self._quota, most=MAX_UPLOADS, **limits, **args
        )
        match answer["outcome"]:
            case "quota":
                raise QuotaExceeded(
                    f"a tenant's uploads may hold {self._quota >> 20:,} MiB, in {MAX_UPLOADS:,} "
                    "files; delete some, or wait until they expire",
                    min(60, max(1, answer["free_in"] / 1000)),
                )
            case "no_room":
                share = limits["max_memory"]
                raise room.no_room(answer["detail"], "the file", args["tenant"], allowance, share)
            case "lapsed":
                raise Unavailable("the start of the file was lost on its way in; send it again")
        return int(answer["expires"])


def returned_file(connection: RedisConnection, job_id: str, name: str) -> StoredContent | None:
    """Finds one of a finished job's files, without reading the rest of its result."""
    outputs = ContentReader(connection, checked(job_id), "out", {})
    report = Report.model_validate_json(outputs.value("report") or b"{}")
    outputs.stored = report.stored
    return StoredContent(outputs, report.files[name]) if name in report.files else None
