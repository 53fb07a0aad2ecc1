"""The audit log's archive, in the store."""

import errno
import hashlib
import io
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import BinaryIO

from goldcage_core.contract.result import Pieces
from goldcage_core.errors import GoldcageError, Unavailable
from goldcage_core.objectstore import ObjectStore
from goldcage_core.objectstore.base import CHUNK

_FOLDER = "audit/"


class StoredArchive:
    """An archive in the fleet's store."""

    def __init__(self, store: ObjectStore) -> None:
        self._store = store
        self.path = store.address

    def chains(self) -> list[str]:
        with _as_os_error():
            return sorted({key.split("/")[1] for key, _ in self._store.list(_FOLDER)})

    def segments(self, chain: str) -> list[str]:
        with _as_os_error():
            return sorted(key.split("/")[-1] for key, _ in self._store.list(f"{_FOLDER}{chain}/"))

    def open(self, chain: str, name: str) -> BinaryIO:
        def pieces() -> Iterator[bytes]:
            with _as_os_error():
                yield from self._store.get(f"{_FOLDER}{chain}/{name}")

        return io.BufferedReader(Pieces(pieces()))

    def put(self, chain: str, segment: Path) -> None:
        key, kept = f"{_FOLDER}{chain}/{segment.name}", hashlib.sha256()
        with segment.open("rb") as file, _as_os_error():
            self._store.put(key, iter(partial(file.read, CHUNK), b""))
            # Read back, as the spool's copy is about to go.
            for data in self._store.get(key):
                kept.update(data)
            file.seek(0)
            if kept.digest() != hashlib.file_digest(file, "sha256").digest():
                raise FileExistsError(errno.EEXIST, "is in the way of a segment", key)


@contextmanager
def _as_os_error() -> Iterator[None]:
    try:
        yield
    except Unavailable:  # It is one already, and tells an outage from a refusal.
        raise
    except GoldcageError as error:
        raise OSError(errno.EIO, str(error)) from None
