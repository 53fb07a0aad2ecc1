"""Reads the answer of a sandbox's server, which is hostile. It does no I/O.

llhttp takes time in proportion to what it is given. h11 can take seconds over one line of spaces.
"""

import re
from typing import NamedTuple

import httptools

from goldcage_servers.gateway.settings import MAX_HEAD
from goldcage_servers.previews.headers import Header

MAX_HEADERS = 200
MAX_INTERIM = 16
"""Answers such as `103 Early Hints` that may come before the real one. None is passed on."""

_NAME = re.compile(rb"[-!#$%&'*+.^_`|~0-9a-z]+")
_CONTROL = re.compile(rb"[\x00-\x08\x0a-\x1f\x7f]")


class NotHttp(Exception):
    """The answer is not valid HTTP/1.1, is past a limit, or was cut short."""


class Head(NamedTuple):
    """The start of the final answer. Names are in lower case."""

    status: int
    headers: list[Header]
    length: bytes | None
    """The `Content-Length` to pass on."""


class Answer:
    """One answer. After a 101, all that follows counts as its body."""

    def __init__(self, method: str, *, upgrading: bool) -> None:
        self.head: Head | None = None
        self.complete = False
        self._method, self._upgrading = method, upgrading
        self._headers: list[Header] = []
        self._body: list[bytes] = []
        self._interim = self._overhead = 0
        self._switched = self._until_closed = False
        self._parser = httptools.HttpResponseParser(self)
        # Both are safe here, as every answer is framed anew.
        self._parser.set_dangerous_leniencies(
            lenient_optional_cr_before_lf=True, lenient_chunked_length=True
        )

    def feed(self, data: bytes) -> bytes:
        """Takes the server's next bytes, or none at their end. Gives what they add to the body."""
        if not data:
            if not (self._switched or self._until_closed):
                raise NotHttp
            self.complete = True
        if self._switched:
            return data
        if self._overhead > MAX_HEAD:  # The parser keeps a header that is unfinished.
            raise NotHttp
        self._overhead += len(data)
        try:
            self._parser.feed_data(data)
        except httptools.HttpParserUpgrade as upgrade:
            self._switched = True
            return data[upgrade.args[0] :]
        except httptools.HttpParserError:
            if not self.complete:
                raise NotHttp from None
        body, self._body = b"".join(self._body), []
        return body

    def on_message_begin(self) -> None:
        if self.complete or self._interim > MAX_INTERIM:
            raise NotHttp
        self._headers = []

    def on_header(self, name: bytes, value: bytes) -> None:
        if len(self._headers) >= MAX_HEADERS:
            raise NotHttp
        self._headers.append((name.lower(), value.strip(b" \t")))

    def on_headers_complete(self) -> None:
        status, headers, self._headers = self._parser.get_status_code(), self._headers, []
        self._overhead = 0
        if 100 <= status < 200 and status != 101:
            self._interim += 1
            return
        switching = self._upgrading and self._parser.should_upgrade()
        codings = [value.lower() for name, value in headers if name == b"transfer-encoding"]
        if (
            not (switching if status == 101 else 200 <= status < 600)
            or codings not in ([], [b"chunked"])
            or sum(len(name) + len(value) for name, value in headers) > MAX_HEAD
            or any(_CONTROL.search(value) or not _NAME.fullmatch(name) for name, value in headers)
        ):
            raise NotHttp
        bodiless = status in (101, 204, 304)
        length = None if codings or bodiless else dict(headers).get(b"content-length")
        self.head, self._until_closed = Head(status, headers, length), not (codings or length)
        self.complete = status != 101 and (bodiless or self._method == "HEAD")

    def on_body(self, body: bytes) -> None:
        if self.complete or not self.head:
            raise NotHttp
        self._overhead = 0
        self._body.append(body)

    def on_message_complete(self) -> None:
        self.complete = self.head is not None and self.head.status != 101
