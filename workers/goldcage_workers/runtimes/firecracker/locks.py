"""Locks that exclude other threads and other workers alike, and that a worker's death releases."""

import fcntl
import os
import random
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from tenacity import Retrying, retry_if_exception_type, stop_after_delay, wait_fixed

from goldcage_workers.agent_link.sandbox import SandboxStartError

UIDS = 1 << 16


@contextmanager
def locked(path: Path, patience: float = float("inf")) -> Iterator[None]:
    """Holds an exclusive lock on a file.

    Raises `TimeoutError` after `patience` seconds. The holder may delete the file.
    """
    retrying = Retrying(
        retry=retry_if_exception_type((BlockingIOError, FileNotFoundError)),
        stop=stop_after_delay(patience),
        wait=wait_fixed(0.1),
        reraise=True,
    )
    path.parent.stat()
    try:
        file = retrying(_lock, path)
    except (BlockingIOError, FileNotFoundError):
        raise TimeoutError(f"another process holds {path}") from None
    with file:
        yield


def _lock(path: Path) -> BinaryIO:
    file = path.open("ab")
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if not os.path.samestat(path.stat(), os.fstat(file.fileno())):
            raise BlockingIOError
    except OSError:
        file.close()
        raise
    return file


def reserve_uid(path: Path, first: int) -> tuple[int, BinaryIO]:
    """Reserves a user id that no other VM has, until the returned file is closed.

    The reservation is a lock on that byte of the file.
    """
    file = path.open("ab")
    # A random start keeps a dead worker's ids from being taken while its VMs are being killed.
    start = random.randrange(UIDS)
    for step in range(UIDS):
        uid = first + (start + step) % UIDS
        with suppress(BlockingIOError):
            request = struct.pack("hhqqq", fcntl.F_WRLCK, os.SEEK_SET, uid, 1, 0)
            fcntl.fcntl(file, fcntl.F_OFD_SETLK, request)
            return uid, file
    file.close()
    raise SandboxStartError(f"all {UIDS} user ids for VMs are in use")
