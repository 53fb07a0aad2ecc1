"""A private fleet's list of the jobs that put content in the store.

Its Redis forgets them, and may be killed. So each is noted in a file on the host before its
first upload. The first line names the store, and the fleet holds a lock on the file while it
lives. No other fleet has such a file.
"""

import fcntl
import hashlib
import os
from contextlib import suppress
from pathlib import Path

from goldcage_core.config.settings import Settings
from goldcage_core.contract.ids import is_id
from goldcage_core.errors import HostError
from goldcage_core.ledger.redis.urls import address
from goldcage_core.objectstore import open_store


def _path(settings: Settings, redis: str) -> Path:
    return settings.home / "private" / hashlib.sha256(redis.encode()).hexdigest()[:24]


def begin(settings: Settings, url: str) -> int:
    """Starts the journal of the fleet at `url`. Closing the descriptor gives it up to `clear`."""
    path = _path(settings, address(url))
    path.parent.mkdir(0o700, parents=True, exist_ok=True)
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    fcntl.flock(descriptor, fcntl.LOCK_EX)
    os.write(descriptor, os.fsencode(f"{settings.store}\n"))
    return descriptor


def note(settings: Settings, redis: str, job_id: str) -> None:
    """Enters the job, if the fleet whose Redis has this address keeps a journal."""
    try:
        descriptor = os.open(_path(settings, redis), os.O_WRONLY | os.O_APPEND)
    except OSError:
        return
    try:
        with open(descriptor, "w") as file:
            file.write(f"\n{job_id}\n")  # Apart from a line that a full disk cut.
            file.flush()
            os.fsync(descriptor)
    except OSError as error:
        raise HostError(f"cannot write in {settings.home}: {error.strerror}; make room") from None


def clear(settings: Settings) -> None:
    """Removes from this store the content of this host's private fleets that have ended."""
    for path in settings.home.glob("private/*"):
        with suppress(BlockingIOError, FileNotFoundError), path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            store, *lines = os.fsdecode(file.read()).split("\n")
            ids = set(filter(is_id, lines))
            if ids and store == settings.store and (objects := open_store(settings)):
                for job_id in ids:
                    objects.remove(f"jobs/{job_id}/")
                ids.clear()
            if store and not ids:  # With no first line, its fleet is only just starting.
                path.unlink()
