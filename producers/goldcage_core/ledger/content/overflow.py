"""Jobs' content in the store: where it lies, and how it is made sure to go with its job.

Nothing is uploaded without a hold in Redis. A hold that runs out, like a job that is purged,
sends the sweeper to the job's folder, which it removes if the job is no more.
"""

import hashlib
import logging
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

from goldcage_core.errors import ConfigError, GoldcageError, JobNotFound
from goldcage_core.ledger.redis.connection import RedisConnection, milliseconds
from goldcage_core.objectstore import Missing, ObjectStore

log = logging.getLogger(__name__)

LARGE = 1 << 20
"""A file of more bytes goes to the store."""
IN_REDIS = 8 << 20
"""So does any file that would take a job's inputs, or its outputs, in Redis past this."""
LOG_HEAD = 4 << 20
"""Bytes of a log that go to Redis before the store gets any."""
HOLD = 900.0
SWEEP_INTERVAL = 2.0
SWEEP_ROUND = 50


def inputs_of(job_id: str) -> str:
    return f"jobs/{job_id}/in/"


def outputs_of(job_id: str, token: str) -> str:
    """Names the folder of one attempt's outputs.

    No two attempts share one, and only that of the attempt which finishes the job is recorded.
    """
    return f"jobs/{job_id}/out/{token}/"


def required(connection: RedisConnection, job_id: str) -> ObjectStore:
    if not connection.objects:
        raise ConfigError(
            f"job {job_id} keeps its large content in a store, and none is set here; "
            "set GOLDCAGE_STORE as the rest of the fleet has it"
        )
    return connection.objects


def fetch(connection: RedisConnection, job_id: str, key: str, sha256: str) -> Iterator[bytes]:
    """Reads an object from the store, and checks its digest.

    The last piece is held back until then, so that nobody gets to the end of a damaged one.
    """
    objects, digest, last = required(connection, job_id), hashlib.sha256(), b""
    try:
        for data in objects.get(key):
            if last:
                yield last
            digest.update(last := data)
    except Missing:
        cause = f"the files of job {job_id} are not in the store"
        mend = (
            "read them sooner, raise its `keep`, "
            "or set GOLDCAGE_STORE as the rest of the fleet has it"
        )
        error = JobNotFound(f"{cause} {objects.address}; {mend}", job_id)
        raise error.publicly(f"{cause}; {mend}") from None
    if digest.hexdigest() != sha256:
        cause = f"a file of job {job_id} is damaged in the store"
        raise GoldcageError(f"{cause} {objects.address}").publicly(cause)
    if last:
        yield last


@dataclass
class Hold:
    """Keeps the sweeper from a job's folder while a producer or an attempt uploads."""

    connection: RedisConnection
    job_id: str
    token: str | None = None
    """An attempt's. A producer has none."""
    refusal: Callable[[], GoldcageError] = GoldcageError
    _renewed: float | None = field(default=None, init=False)

    def put(self, key: str, content: Iterable[bytes], patience: float | None = None) -> None:
        def renewing() -> Iterator[bytes]:
            for data in content:
                if time.monotonic() - (self._renewed or 0) > HOLD / 30:
                    self._renew(patience)
                yield data

        self._renew(patience)
        required(self.connection, self.job_id).put(key, renewing())
        # Again, as this process may have stood still while the folder was swept.
        self._renew(patience)

    def _renew(self, patience: float | None) -> None:
        (answer,) = self.connection.script(
            "hold",
            id=self.job_id,
            token=self.token,
            first=self._renewed is None,
            hold=milliseconds(HOLD),
            patience=patience,
        )
        if answer["outcome"] == "stale":
            raise self.refusal()
        self._renewed = time.monotonic()


class Sweeper:
    """Removes the content of jobs that are gone or never came. Any number of them is safe."""

    def __init__(self, connection: RedisConnection) -> None:
        self._connection = connection

    def sweep(self) -> int:
        """Does all that is due, and counts the folders that it cleared."""
        objects, count, done = self._connection.objects, 0, list[str]()
        while objects:
            (answer,) = self._connection.script("sweep", done=done, limit=SWEEP_ROUND, patience=0)
            done = list(answer["due"])
            for job_id in {entry.partition(":")[0] for entry in done}:
                objects.remove(f"jobs/{job_id}/")
                count += 1
            if not (done or answer["more"]):
                break
        return count

    def run(self, stop: threading.Event) -> None:
        problem = None
        while self._connection.objects and not stop.wait(SWEEP_INTERVAL):
            try:
                self.sweep()
                problem = None
            except GoldcageError as error:
                if problem != (problem := str(error)):
                    log.warning("cannot sweep the store", extra={"cause": problem})
