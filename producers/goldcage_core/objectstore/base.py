"""What both kinds of store do."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from typing import NamedTuple, TypeVar

from goldcage_core.errors import GoldcageError, Unavailable
from goldcage_core.patience import Source

T = TypeVar("T")

LAYOUT = "v1"
CHUNK = 1 << 20


class Missing(GoldcageError):
    """The store answered, and has no such key."""


class Listed(NamedTuple):
    """One key of a listing."""

    key: str
    stamp: str
    """Changes when the content does."""


class ObjectStore(ABC):
    """A store of files by key. A `folder` is the start of a key, up to and including a slash."""

    def __init__(self, address: str, seconds: float) -> None:
        self.address = address
        self.source = Source("the store", address, seconds, self._silent)

    @abstractmethod
    def put(self, key: str, content: Iterable[bytes], *, replace: bool = False) -> None:
        """Stores all of `content`, or nothing if it raises.

        Without `replace`, what the key holds already stays, which makes a repeat safe.
        """

    @abstractmethod
    def get(self, key: str) -> Iterator[bytes]:
        """The content, in pieces that are never empty. Raises `Missing` on the first."""

    @abstractmethod
    def list(self, folder: str) -> Iterator[Listed]:
        """Every key under the folder, at any depth."""

    @abstractmethod
    def remove(self, folder: str) -> None:
        """Removes everything under the folder, unfinished uploads included."""

    def _missing(self) -> Missing:
        lacks = "lacks a file"
        return Missing(f"the store {self.address} {lacks}").publicly(f"the store {lacks}")

    def _silent(self) -> Unavailable:
        return Unavailable(
            f"the store {self.address} does not answer; try again later, or check the way to it"
        )
