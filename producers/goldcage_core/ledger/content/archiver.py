"""Moves finished jobs out of Redis and into the store, leaving a stub of each.

With no store, it packs a large job anew inside Redis, which rounds each value's size up by as
much as a quarter. Any number of archivers is safe.
"""

import json
import logging
import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from typing import Any

from goldcage_core.errands import Errand
from goldcage_core.errors import JobNotFound
from goldcage_core.ledger.content import journal
from goldcage_core.ledger.content.archive import volume_key, volumes
from goldcage_core.ledger.content.overflow import HOLD, PIECE, required
from goldcage_core.ledger.redis.connection import RedisConnection, milliseconds
from goldcage_core.patience import patience

log = logging.getLogger(__name__)

INTERVAL = 1.0
ROUND = 16
"""Jobs that one script leases."""
LEASE = 30.0
"""Seconds after which another archiver takes a job over."""
PATIENCE = 2.0
AFTER_A_FAULT = 2.0
MEASURE_EVERY, MEASURE_LASTS = 2.0, 300.0
"""Seconds between readings of the store's room, and for which the ledger believes one."""
CHUNK = (16 << 10) - 16
"""Bytes of an archive in one of Redis's values. With its header, that is a size Redis allocates."""


def place_of(connection: RedisConnection) -> str:
    """Names the place to which this process archives."""
    return "store" if connection.objects else "redis"


class Archiver:
    """Archives finished jobs as they fall due, and tells the ledger how much room the store has."""

    def __init__(self, connection: RedisConnection) -> None:
        self._connection = connection
        self._measured = -MEASURE_EVERY
        self.problem: str | None = None
        """Why the last round of `run` failed, if it did."""

    def archive(self, stop: threading.Event | None = None) -> int:
        """Does all that is due, and counts the jobs that it archived.

        A job that fails does not keep the others of its round, and its error is raised after them.
        """
        count = 0
        while not (stop and stop.is_set()) and (leased := self._lease()) is not None:
            jobs = [json.loads(text) for text, *_ in leased]
            # Side by side, as each mostly waits for the store.
            errands = [
                Errand(partial(self._write, job, json.loads(sizes), values), "archives", job["id"])
                for job, (_, sizes, values) in zip(jobs, leased, strict=True)
            ]
            calls = []
            for job, errand in zip(jobs, errands, strict=True):
                while not errand.wait(LEASE):
                    pass
                calls.append((_later(job) if errand.failed else errand.result(), ()))
            answers = self._connection.scripts("archive", calls) if calls else []
            count += sum(answer["outcome"] == "ok" for (answer,) in answers)
            for errand in errands:
                errand.result()
        return count

    def run(self, stop: threading.Event) -> None:
        while not stop.wait(AFTER_A_FAULT if self.problem else INTERVAL):
            try:
                with patience(PATIENCE):
                    self.archive(stop)
            except Exception as error:  # Redis would fill if anything ended this thread.
                if not self.problem:
                    log.warning("cannot archive finished jobs", extra={"cause": str(error)})
                self.problem = str(error)
            else:
                self.problem = None

    def _lease(self) -> list[Any] | None:
        """Gives None if nothing was due, and no jobs if those that were have no room."""
        answer, leased = self._connection.script(
            "archive_lease",
            store=self._connection.objects is not None,
            room=self._room(),
            limit=ROUND,
            lease=milliseconds(LEASE),
            hold=milliseconds(HOLD),
            patience=0,
        )
        return list(leased) if answer["more"] else None

    def _room(self) -> dict[str, int] | None:
        objects, now = self._connection.objects, time.monotonic()
        if objects and now - self._measured >= MEASURE_EVERY:
            self._measured = now
            if room := objects.room():
                return room._asdict() | {"lasts": milliseconds(MEASURE_LASTS)}
        return None

    def _write(
        self, job: dict[str, Any], fields: list[tuple[str, int]], values: list[bytes]
    ) -> Any:
        """Writes a job's archive, and gives the arguments that make it the job's."""
        sizes = dict(fields)
        at_hand = dict(zip(sizes, values, strict=False))
        log_size = sizes.pop("log")
        for at in range(0, log_size, PIECE):
            sizes[f"log:{at // PIECE}"] = min(PIECE, log_size - at)
        if "log" in at_hand:
            at_hand["log:0"] = at_hand["log"]

        def read(name: str) -> bytes:
            value = at_hand[name] if name in at_hand else self._field(job["id"], name)
            if not isinstance(value, bytes) or len(value) != sizes[name]:
                raise JobNotFound("it was deleted or archived meanwhile")
            return value

        done = {"id": job["id"], "finished": job["finished"], "emptied": "emptied" in job}
        put = self._put_in_store if job["archive"] == "store" else self._put_in_redis
        with (
            suppress(JobNotFound),
            patience(min(PATIENCE, self._connection.settings.redis_patience)),
        ):
            return done | put(job, volumes(job, sizes, read))
        return _later(job)

    def _field(self, job_id: str, name: str) -> object:
        side, _, field = name.partition(":")
        held = self._connection.key("job", job_id, side)
        if side != "log":
            return self._connection.call(lambda redis: redis.hget(held, field))
        start = int(field) * PIECE
        return self._connection.call(lambda redis: redis.getrange(held, start, start + PIECE - 1))

    def _put_in_store(self, job: dict[str, Any], packed: Iterable[bytes]) -> dict[str, int]:
        connection, size = self._connection, 0
        journal.note(connection.settings, connection.address, job["id"])
        for number, volume in enumerate(packed):
            required(connection, job["id"]).put(volume_key(job, number), [volume])
            size += len(volume)
        return {"size": size}

    def _put_in_redis(self, job: dict[str, Any], packed: Iterable[bytes]) -> dict[str, int]:
        count = 0
        for number, volume in enumerate(packed):
            fields: list[bytes | str] = []
            for at in range(0, len(volume), CHUNK):
                fields += f"a{number}:{at // CHUNK}", volume[at : at + CHUNK]
            self._connection.script("stage", *fields, id=job["id"])
            count += len(fields) // 2
        return {"staged": count}


def _later(job: dict[str, Any]) -> dict[str, Any]:
    return {"id": job["id"], "again": milliseconds(AFTER_A_FAULT)}
