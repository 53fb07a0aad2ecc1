"""What the tests download or build once, and keep between runs."""

import fcntl
from contextlib import contextmanager
from pathlib import Path

CACHE = Path("/var/cache/goldcage")


@contextmanager
def filling(folder):
    """Holds a folder of the cache, so that tests which run side by side fill it in turn."""
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield
