"""An action's content: bytes, or something large that is read in pieces when it is sent."""

import hashlib
import os
import stat
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from io import BufferedReader

from goldcage_core.config.discovery import find_store
from goldcage_core.config.settings import Settings
from goldcage_core.contract.json_bytes import from_content
from goldcage_core.contract.options import MAX_FILE_BYTES, MAX_FILES, MAX_STORED_BYTES, MIB
from goldcage_core.errors import InvalidAction
from goldcage_core.explain import quote

TOO_LARGE = (
    "an action's script, stdin and files may hold 64 MiB together; for more, set GOLDCAGE_STORE"
)
TOO_LARGE_TO_STORE = "is too large; a file may hold 5 GiB"

_READ_AT_ONCE = MAX_FILE_BYTES // MAX_FILES


class Streamed(ABC):
    """Content that is too large to hold, and so is read in pieces."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def pieces(self) -> Iterator[bytes]:
        """The content, afresh on each call."""

    def __bytes__(self) -> bytes:
        return b"".join(self.pieces())


@dataclass(frozen=True)
class OnDisk(Streamed):
    """A file of this host that is read again when its action is sent, and must be the same."""

    path: str
    size: int
    sha256: str

    def __len__(self) -> int:
        return self.size

    def pieces(self) -> Iterator[bytes]:
        """Holds the last piece back until the digest agrees, so no changed file arrives whole."""
        left, digest, data = self.size, hashlib.sha256(), b""
        with _opened(self.path) as file:
            while left and (data := file.read(min(left, MIB))):
                left -= len(data)
                digest.update(data)
                if left:
                    yield data
            if file.read(1) or digest.hexdigest() != self.sha256:
                raise InvalidAction(
                    f"{quote(self.path)} changed after its action was built; build it again, "
                    "or give the file's bytes"
                )
        yield data


class Tree(OnDisk):
    """A file or a folder of this host, as a tar archive."""

    def pieces(self) -> Iterator[bytes]:
        left, digest, last = self.size, hashlib.sha256(), b""
        for data in _packed(self.path):
            digest.update(data)
            if (left := left - len(data)) < 0:
                break
            if last:
                yield last
            last = data
        if digest.hexdigest() != self.sha256:
            raise InvalidAction(
                f"{quote(self.path)} changed before it was sent; "
                "stop what writes in it, and send it again"
            )
        yield last


def tree(path: str) -> bytes | Tree:
    """Reads a file or a folder as a tar archive. Raises ValueError if it cannot be sent."""
    size, digest, start = 0, hashlib.sha256(), b""
    for data in _packed(path):
        digest.update(data)
        start = start or data
        if (size := size + len(data)) > MAX_STORED_BYTES:
            raise ValueError("is too large; a file or a folder may hold 5 GiB")
    return start if size <= _READ_AT_ONCE else Tree(os.path.abspath(path), size, digest.hexdigest())


def file_or_folder(value: object) -> bytes | Streamed:
    if isinstance(value, os.PathLike) and os.path.isdir(value):
        return tree(os.fspath(value))
    return whole_or_streamed(value)


def _packed(path: str) -> Iterator[bytes]:
    from goldcage_core.contract.trees import packed  # Most programs never need tarfile.

    return packed(path)


def pieces(content: bytes | Streamed) -> Iterator[bytes]:
    if isinstance(content, Streamed):
        return content.pieces()
    return (content[at : at + MIB] for at in range(0, len(content), MIB))


def has_store() -> bool:
    return bool(find_store(Settings.load()))


def whole(value: object) -> bytes:
    """Reads text, bytes or a file into memory. Raises ValueError for anything else."""
    if isinstance(value, os.PathLike):
        with _opened(os.fspath(value)) as file:
            value = file.read(MAX_FILE_BYTES + 1)
        if len(value) > MAX_FILE_BYTES:
            raise ValueError(f"is too large; {TOO_LARGE}")
    return from_content(value)


def whole_or_streamed(value: object) -> bytes | Streamed:
    if isinstance(value, os.PathLike):
        with _opened(os.fspath(value)) as file:
            size = os.fstat(file.fileno()).st_size
            if size > MAX_STORED_BYTES:
                raise ValueError(TOO_LARGE_TO_STORE)
            # Only when it is sent is it known whether a gateway has a store for it.
            if size > MAX_FILE_BYTES or (size > _READ_AT_ONCE and has_store()):
                # Its times could stay the same through a change, so only its digest will do.
                digest = hashlib.file_digest(file, "sha256").hexdigest()
                value = OnDisk(os.path.abspath(value), file.tell(), digest)
    content = value if isinstance(value, Streamed) else whole(value)
    if len(content) > MAX_STORED_BYTES:
        raise ValueError(TOO_LARGE_TO_STORE)
    return content


@contextmanager
def _opened(path: str) -> Iterator[BufferedReader]:
    try:
        # Opened without blocking, so that a FIFO is refused instead of waited on.
        with open(path, "rb", opener=lambda p, f: os.open(p, f | os.O_NONBLOCK)) as file:
            if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
                raise InvalidAction(f"{quote(path)} is not a regular file")
            yield file
    except OSError as error:
        raise InvalidAction(f"cannot read {quote(path)}: {error.strerror}") from None
