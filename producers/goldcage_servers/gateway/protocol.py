"""uvicorn's HTTP/1.1, with bounds on what anybody may send before a key is looked at."""

import asyncio
import json
from typing import Any

import httptools
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol

from goldcage_core.contract.http import problems
from goldcage_servers.gateway.settings import MAX_HEAD


class Protocol(HttpToolsProtocol):
    read_timeout: float
    _in_body = False
    _overhead = 0
    """Bytes since the last request, or the last piece of a body. The parser keeps them all."""
    _deadline: asyncio.TimerHandle | None = None

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self._start_clock()

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_clock()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        self._unset_keepalive_if_required()
        while data and not self.transport.is_closing():
            if (room := MAX_HEAD - self._overhead) <= 0:
                self._refuse("head-too-large", "a request's line and headers may hold 64 KiB")
                return
            part, data = (data, b"") if self._in_body else (data[:room], data[room:])
            self._overhead += len(part)
            try:
                self.parser.feed_data(part)
            except httptools.HttpParserUpgrade as upgrade:
                data = self._without_upgrade() + part[upgrade.args[0] :] + data
            except httptools.HttpParserError:
                self._refuse("malformed", "that is not valid HTTP/1.1")
        # A head that is unfinished, or the rest of a body that was refused.
        if self.cycle is None or self.cycle.response_complete:
            self._start_clock()

    def on_headers_complete(self) -> None:
        self._in_body, self._overhead = True, 0
        self._stop_clock()
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._overhead = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._in_body, self._overhead = False, 0
        super().on_message_complete()

    def _should_upgrade(self) -> bool:
        """So uvicorn starts no request of which the parser would skip the body."""
        return True

    def _without_upgrade(self) -> bytes:
        """The head again, for a new parser. Java's client offers HTTP/2 with every request."""
        kept = [b"%s: %s" % header for header in self.headers if header[0] != b"upgrade"]
        if len(kept) == len(self.headers):
            self._refuse("malformed", "the gateway is not a proxy")
        start = b"%s %s HTTP/1.1" % (self.scope["method"].encode(), self.url)
        self.parser = httptools.HttpRequestParser(self)
        self.parser.set_dangerous_leniencies(lenient_data_after_close=True)
        return b"\r\n".join([start, *kept, b"", b""])

    def _start_clock(self) -> None:
        close = self.transport.close
        self._deadline = self._deadline or self.loop.call_later(self.read_timeout, close)

    def _stop_clock(self) -> None:
        if self._deadline:
            self._deadline.cancel()
        self._deadline = None

    def _refuse(self, kind: str, detail: str) -> None:
        # Never into the middle of another answer.
        if not self.cycle or self.cycle.response_complete or not self.cycle.response_started:
            problem = problems.document(kind, detail)
            body = json.dumps(problem)
            head = f"content-type: {problems.MEDIA_TYPE}\r\ncontent-length: {len(body)}\r\n"
            rest = f"{head}connection: close\r\n\r\n{body}"
            self.transport.write(STATUS_LINE[problem["status"]] + rest.encode())
        self.transport.close()
