"""Hands the connection of an address's WebSocket to the app whole, as a request that never ends.

uvicorn's own way would gather each message in memory, and write each path to the log.
"""

import asyncio
from http import HTTPStatus
from typing import Any

import httptools
from starlette.requests import ClientDisconnect
from starlette.types import Message, Scope

from goldcage_servers.gateway import protocol
from goldcage_servers.gateway.visits import LINK
from goldcage_servers.previews.hosts import hosts_of, names_an_address

UPGRADE = "goldcage.upgrade"
"""In the scope of a request whose two bodies, after a 101, are the connection's own bytes."""
PIECE = 64 << 10
_PHRASES = {status.value: status.phrase.encode() for status in HTTPStatus}


class Protocol(protocol.Protocol):
    """The gateway's HTTP/1.1, which leaves the WebSockets of addresses unread."""

    def handle_websocket_upgrade(self) -> None:
        if not names_an_address(hosts_of(self.headers)):
            return super().handle_websocket_upgrade()
        try:
            url = httptools.parse_url(self.url)
        except httptools.HttpParserInvalidURLError:
            return self._refuse("malformed", "that is not valid HTTP/1.1")
        scope = {**self.scope, "raw_path": url.path, "query_string": url.query, UPGRADE: True}
        scope.pop(LINK, None)
        self.connections.discard(self)
        self._stop_clock()
        self._trust_reader()
        self._unset_keepalive_if_required()
        connection = _Connection(self.transport, self.write_timeout)
        task = self.loop.create_task(connection.serve(self.app, scope))
        task.add_done_callback(self.tasks.discard)
        return self.tasks.add(task)


class _Connection:
    """Takes a transport over, and gives it the form of ASGI's `receive` and `send`."""

    def __init__(self, transport: asyncio.Transport, write_timeout: float) -> None:
        self._reader, self._write_timeout = asyncio.StreamReader(PIECE), write_timeout
        streams = asyncio.StreamReaderProtocol(self._reader)
        transport.set_protocol(streams)
        streams.connection_made(transport)
        loop = asyncio.get_running_loop()
        self._writer = asyncio.StreamWriter(transport, streams, self._reader, loop)
        self._complete = False

    async def serve(self, app: Any, scope: Scope) -> None:
        try:
            await app(scope, self._receive, self._send)
        finally:
            if self._complete:
                self._writer.close()
            else:
                self._writer.transport.abort()

    async def _receive(self) -> Message:
        try:
            data = await self._reader.read(PIECE)
        except OSError:
            data = b""
        return {"type": "http.request" if data else "http.disconnect", "body": data}

    async def _send(self, message: Message) -> None:
        if self._writer.is_closing():
            raise ClientDisconnect
        data = message.get("body", b"")
        last = message["type"] == "http.response.body" and not message.get("more_body")
        if status := message.get("status"):
            lines = [b"HTTP/1.1 %d %s" % (status, _PHRASES.get(status, b""))]
            lines += (b"%s: %s" % header for header in message["headers"])
            lines += [] if status == 101 else [b"connection: close"]
            data = b"\r\n".join([*lines, b"", b""])
        if last:  # Or closing would wait for ever on a visitor who does not read.
            self._writer.transport.set_write_buffer_limits(high=1)  # With 0, TLS never drains.
        self._writer.write(data)
        try:
            async with asyncio.timeout(self._write_timeout):
                await self._writer.drain()
        except OSError:
            raise ClientDisconnect from None
        self._complete = last
