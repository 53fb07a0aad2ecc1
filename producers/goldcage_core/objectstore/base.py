"""What both kinds of store do."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, TypeVar

from goldcage_core.errors import GoldcageError, Unavailable
from goldcage_core.patience import Source

T = TypeVar("T")
E = TypeVar("E", bound=GoldcageError)

LAYOUT = "v1"
CHUNK = 1 << 20


class Missing(GoldcageError):
    """The store answered, and has no such key."""


class Listed(NamedTuple):
    """One key of a listing."""

    key: str
    stamp: str
    """Changes when the content does."""


class Room(NamedTuple):
    """The bytes of a store that jobs may fill, and how many of them are left."""

    capacity: int
    free: int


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
    def get(self, key: str, span: range | None = None) -> Iterator[bytes]:
        """The content, in pieces that are never empty. Raises `Missing` on the first.

        With a `span`, it gives those of its bytes that there are.
        """

    @abstractmethod
    def list(self, folder: str) -> Iterator[Listed]:
        """Every key under the folder, at any depth."""

    @abstractmethod
    def remove(self, folder: str) -> None:
        """Removes everything under the folder, unfinished uploads included."""

    def room(self) -> Room | None:
        """Measures the store, unless it has no end."""
        return None

    def _request(self, work: Callable[[], T], key: str, slow: float) -> T:
        def once() -> T:
            try:
                return work()
            except GoldcageError as error:
                raise self._unnamed(error) from None

        return self.source.request(once, key, slow=slow)

    def _unnamed(self, error: E) -> E:
        """Tenants are not told where the store is."""
        return error.publicly(error.public_message or str(error).replace(f" {self.address}", ""))

    def _missing(self) -> Missing:
        return Missing(f"the store {self.address} lacks a file")

    def _silent(self) -> Unavailable:
        mend = "try again later, or check the way to it"
        return self._unnamed(Unavailable(f"the store {self.address} does not answer; {mend}"))
