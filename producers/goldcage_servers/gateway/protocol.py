"""uvicorn's HTTP/1.1, with bounds on what anybody may send before a key is looked at.

uvicorn has no setting for the size of a head or the time that it takes to arrive, waits for
ever on a client that does not read, and drops the body of a request that offers an upgrade. It
does not document the class that this extends, so its version is pinned, and has a contract test.
"""

import asyncio
import json
from http import HTTPStatus
from typing import Any, cast

import httptools
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from goldcage_core.contract.http import problems
from goldcage_servers.gateway.settings import MAX_HEAD
from goldcage_servers.gateway.visits import LINK, Link


class Protocol(HttpToolsProtocol):
    """One connection. Bounds heads, drops a stalled reader, and upgrades only to WebSocket."""

    read_timeout: float
    write_timeout: float
    _in_body = False
    _overhead = 0
    """Bytes since the last request, or the last piece of a body. The parser keeps them all."""
    _deadline: asyncio.TimerHandle | None = None
    _stall: asyncio.TimerHandle | None = None

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self._link = Link()
        self._start_clock()

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_clock()
        self._trust_reader()
        super().connection_lost(exc)
        self._link.lose()

    def pause_writing(self) -> None:
        super().pause_writing()
        self._link.clear.clear()
        self._watch_reader()

    def resume_writing(self) -> None:
        super().resume_writing()
        self._link.clear.set()
        self._watch_reader()

    def on_response_complete(self) -> None:
        super().on_response_complete()
        if not self._stall:  # Even a close would wait for ever to send an answer's last bytes.
            self._watch_reader()

    def data_received(self, data: bytes) -> None:
        if self.timeout_keep_alive_task:
            self.timeout_keep_alive_task.cancel()
        while data and not self.transport.is_closing():
            if (room := MAX_HEAD - self._overhead) <= 0:
                self._refuse("head-too-large", "a request's line and headers may hold 64 KiB")
                return
            part, data = (data, b"") if self._in_body else (data[:room], data[room:])
            self._overhead += len(part)
            try:
                self.parser.feed_data(part)
            except httptools.HttpParserUpgrade as upgrade:
                if self._may_upgrade():
                    self.scope["method"] = "GET"
                    self._trust_reader()
                    self.handle_websocket_upgrade()
                    return
                data = self._without_upgrade() + part[upgrade.args[0] :] + data
            except httptools.HttpParserError:
                self._refuse("malformed", "that is not valid HTTP/1.1")
        # A head that is unfinished, or the rest of a body that was refused.
        if self.cycle is None or self.cycle.response_complete:
            self._start_clock()

    def on_headers_complete(self) -> None:
        self._in_body, self._overhead = True, 0
        self._stop_clock()
        cast(dict[str, Any], self.scope)[LINK] = self._link
        if not self.parser.should_upgrade():  # Such a request is parsed again, without its offer.
            super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._overhead = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._in_body, self._overhead = False, 0
        if not self.parser.should_upgrade():
            super().on_message_complete()
            if not self.pipeline:  # A large body paused it, and a hang-up would go unheard.
                self.flow.resume_reading()

    def _may_upgrade(self) -> bool:
        """Says whether this asks for a WebSocket, with no earlier answer left to send."""
        idle = (not self.cycle or self.cycle.response_complete) and self._link.clear.is_set()
        return idle and self.parser.get_method() == b"GET" and self._should_upgrade()

    def _without_upgrade(self) -> bytes:
        """Gives the head again, for a new parser. Java's client offers HTTP/2 with each request."""
        kept = [b"%s: %s" % header for header in self.headers if header[0] != b"upgrade"]
        if len(kept) == len(self.headers):
            self._refuse("malformed", "the gateway is not a proxy")
        start = b"%s %s HTTP/1.1" % (self.parser.get_method(), self.url)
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

    def _watch_reader(self) -> None:
        self._trust_reader()
        if unsent := self._unsent():
            self._stall = self.loop.call_later(self.write_timeout, self._drop_if_stalled, unsent)

    def _trust_reader(self) -> None:
        if self._stall:
            self._stall.cancel()
        self._stall = None

    def _drop_if_stalled(self, unsent: int) -> None:
        if self._unsent() == unsent:
            self.transport.abort()
        else:
            self._watch_reader()

    def _unsent(self) -> int:
        try:
            return self.transport.get_write_buffer_size()
        except AttributeError:  # A TLS transport that is closed has let go of its buffer.
            return 0

    def _refuse(self, kind: str, detail: str) -> None:
        # Never into the middle of another answer.
        if not self.cycle or self.cycle.response_complete or not self.cycle.response_started:
            problem = problems.document(kind, detail)
            body = json.dumps(problem)
            head = f"content-type: {problems.MEDIA_TYPE}\r\ncontent-length: {len(body)}\r\n"
            status = HTTPStatus(problem["status"])
            start = f"HTTP/1.1 {status.value} {status.phrase}\r\n"
            self.transport.write(f"{start}{head}connection: close\r\n\r\n{body}".encode())
        self.transport.close()
