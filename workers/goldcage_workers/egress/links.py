"""The files that an index has pointed to, in a page or a redirect."""

import html
import json
import re
import threading
from collections import OrderedDict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Generic, TypeVar

from goldcage_core.policy.packages import Manager

T = TypeVar("T")

MAX_LINKS = 200_000
MAX_LINK_BYTES = 4096

_IN_JSON = rb'(?<!\\)"%s"\s{0,8}:\s{0,8}("(?:[^"\\]|\\.){1,%d}")'
_OF_JSON = {
    "pip": re.compile(_IN_JSON % (b"url", MAX_LINK_BYTES)),
    "npm": re.compile(_IN_JSON % (b"tarball", MAX_LINK_BYTES)),
}
_OF_HTML = re.compile(
    rb"""<a\s[^<>]{0,1024}?\bhref=["']([^"'<>]{1,%d})["']""" % MAX_LINK_BYTES, re.IGNORECASE
)
_LONGEST_MATCH = 3 * MAX_LINK_BYTES
_PACKAGE = re.compile(r"[^?#]+\.(whl|zip|tgz|tar\.gz|tar\.bz2|tar\.xz)([?#].*)?")


class Scanner:
    """Finds the links to packages' files in an index's page, a piece at a time."""

    def __init__(self, manager: Manager, *, is_json: bool) -> None:
        # Never both: a package's author can put either one's links in the other's text.
        self._pattern = _OF_JSON[manager] if is_json else _OF_HTML
        self._is_json = is_json
        self._rest = b""

    def feed(self, piece: bytes) -> Iterator[str]:
        data, end = self._rest + piece, 0
        for found in self._pattern.finditer(data):
            end = found.end()
            with suppress(ValueError):
                link = json.loads(found[1]) if self._is_json else html.unescape(found[1].decode())
                if _PACKAGE.fullmatch(link):
                    yield link
        self._rest = data[max(end, len(data) - _LONGEST_MATCH) :]


class Links(Generic[T]):
    """Remembers something of each of the latest `MAX_LINKS` keys, by its hash alone."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._known: OrderedDict[int, T] = OrderedDict()

    def add(self, keys: Iterable[object], value: T) -> None:
        with self._lock:
            for key in map(hash, keys):
                self._known[key] = value
                self._known.move_to_end(key)
            while len(self._known) > MAX_LINKS:
                self._known.popitem(last=False)

    def get(self, key: object) -> T | None:
        with self._lock:
            return self._known.get(hash(key))
