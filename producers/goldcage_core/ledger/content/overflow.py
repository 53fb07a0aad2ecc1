"""Jobs' content in the store: where it lies, and how it is made sure to go with its job.

Nothing is uploaded without a hold in Redis. A hold that runs out, like a job that is purged,
sends the sweeper to the job's folder, which it removes if the job is no more.
"""

import hashlib
import logging
import random
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial

from goldcage_core.errors import ConfigError, GoldcageError, JobNotFound
from goldcage_core.ledger.content import journal
from goldcage_core.ledger.content.room import when_there_is_room
from goldcage_core.ledger.redis.connection import RedisConnection, milliseconds
from goldcage_core.objectstore import Missing, ObjectStore
from goldcage_core.patience import patience

log = logging.getLogger(__name__)

PIECE = 1 << 20
"""Bytes of content that move at a time, so that no command blocks Redis for long."""
LARGE = 1 << 20
"""A file of more bytes goes to the store."""
IN_REDIS = 8 << 20
"""So does any file that would take a job's inputs, or its outputs, in Redis past this."""
LOG_HEAD = 4 << 20
"""Bytes of a log that go to Redis before the store gets any."""
HOLD = 900.0
COUNT_EVERY = 8 << 20
"""Bytes that an attempt puts in the store before it asks for room again."""
SWEEP_INTERVAL = 2.0
SWEEP_ROUND = 50
SWEEP_PATIENCE = 2.0
SWEEP_FAULTS = 3
"""Folders that may fail before the store itself is taken to be away."""
STAND_IN_INTERVAL = 60.0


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
            f"job {job_id} keeps its content in a store, and none is set here; "
            "set GOLDCAGE_STORE as the rest of the fleet has it"
        )
    return connection.objects


def fetch(
    connection: RedisConnection, job_id: str, key: str, sha256: str | None = None
) -> Iterator[bytes]:
    """Reads an object from the store, and checks its digest, unless it checks itself.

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
    if sha256 is not None and digest.hexdigest() != sha256:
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
    _stored: int = field(default=0, init=False)

    def put(self, key: str, content: Iterable[bytes], patience: float | None = None) -> None:
        size = counted = self._stored

        def renewing() -> Iterator[bytes]:
            nonlocal size, counted
            for data in content:
                size += len(data)
                stale = time.monotonic() - (self._renewed or 0) > HOLD / 30
                if stale or size - counted >= COUNT_EVERY:
                    self._renew(counted := size, patience)
                yield data

        if self._renewed is None:
            journal.note(self.connection.settings, self.connection.address, self.job_id)
        self._renew(size, patience)
        required(self.connection, self.job_id).put(key, renewing())
        # Again, as this process may have stood still while the folder was swept.
        self._renew(size, patience)
        self._stored = size

    def _renew(self, size: int, patience: float | None) -> None:
        def ask() -> str:
            (answer,) = self.connection.script(
                "hold",
                id=self.job_id,
                token=self.token,
                size=size,
                first=self._renewed is None,
                hold=milliseconds(HOLD),
                patience=patience,
            )
            return str(answer["outcome"])

        if when_there_is_room("the store", self.connection.settings.redis_patience, ask) == "stale":
            raise self.refusal()
        self._renewed = time.monotonic()


class Sweeper:
    """Removes the content of jobs that are gone or never came. Any number of them is safe."""

    def __init__(self, connection: RedisConnection) -> None:
        self._connection = connection
        self._seen_due: set[str] = set()
        self.problem: str | None = None
        """Why the last sweep of `run` failed, if it did."""

    def sweep(self) -> int:
        """Does all that is due, and counts the folders that it cleared.

        A folder that fails does not keep the others, and its error is raised at the end.
        """
        objects, count, done = self._connection.objects, 0, list[str]()
        faults: dict[str, GoldcageError] = {}
        while objects:
            due, more = self._due(done)
            folders, cleared = [*{_folder_of(entry) for entry in due} - faults.keys()], set()
            for folder in random.sample(folders, len(folders)):
                if len(faults) < SWEEP_FAULTS:
                    try:
                        objects.remove(f"jobs/{folder}/")
                        cleared.add(folder)
                    except GoldcageError as error:
                        faults[folder] = error
            count += len(cleared)
            done = [entry for entry in due if _folder_of(entry) in cleared]
            if not done and (due or not more):
                break
        for fault in faults.values():
            raise fault
        return count

    def sweep_if_neglected(self) -> int:
        """Sweeps if something that was due at the last call still is, as when no control runs."""
        before, self._seen_due = self._seen_due, set(self._due([])[0])
        return self.sweep() if before & self._seen_due else 0

    def end_holds(self) -> None:
        """Makes abandoned uploads due. Only for a fleet in which nothing can be uploading."""
        name = self._connection.key("sweep")
        self._connection.call(lambda redis: redis.zunionstore(name, {name: 0}), patience=0)

    def run(self, stop: threading.Event) -> None:
        self._repeat(self.sweep, SWEEP_INTERVAL, stop)

    def stand_in(self, stop: threading.Event) -> None:
        """Sweeps for a fleet that has no control."""
        self._repeat(self.sweep_if_neglected, STAND_IN_INTERVAL, stop)

    def _repeat(self, sweep: Callable[[], int], interval: float, stop: threading.Event) -> None:
        while self._connection.objects and not stop.wait(interval):
            try:
                with patience(SWEEP_PATIENCE):
                    sweep()
            except GoldcageError as error:
                if self.problem != str(error):
                    log.warning("cannot sweep the store", extra={"cause": str(error)})
                self.problem = str(error)
            else:
                if self.problem:
                    log.info("sweeping the store again")
                self.problem = None

    def _due(self, done: list[str]) -> tuple[list[str], bool]:
        ask = partial(self._connection.script, "sweep", done=done, limit=SWEEP_ROUND, patience=0)
        (answer,) = ask()
        if answer["due"] and self._connection.settings.replicas:
            # A replica that took over without the change that freed these would still need them.
            (answer,) = ask(replicated=True)
        return list(answer["due"]), answer["more"]


def _folder_of(entry: str) -> str:
    return entry.partition(":")[0]
