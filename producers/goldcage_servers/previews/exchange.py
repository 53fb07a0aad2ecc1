"""One request to a sandbox's server and its answer, each passed on as it comes.

A WebSocket's frames are passed on unread, so a message of any size costs no more than a page does.
"""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import h11
from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope, Send

from goldcage_core.stream_socket import StreamSocket
from goldcage_servers.gateway.settings import MAX_HEAD, GatewaySettings
from goldcage_servers.previews import headers
from goldcage_servers.previews.answers import MAX_HEADERS, Answer, Head, NotHttp
from goldcage_servers.previews.headers import Ends
from goldcage_servers.previews.upgrades import UPGRADE

PIECE = 64 << 10

_WEBSOCKET = [(b"connection", b"Upgrade"), (b"upgrade", b"websocket")]


class Refusal(Exception):
    """What a visitor is told in place of the server's answer."""

    def __init__(self, status: int, message: str, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.status, self.retry_after = status, retry_after


class Exchange:
    """Carries one visitor's request over a connection of its own."""

    def __init__(
        self, scope: Scope, receive: Receive, send: Send, ends: Ends, options: GatewaySettings
    ) -> None:
        self._scope, self._receive, self._send = scope, receive, send
        self._ends, self._options = ends, options
        self._upgrading = UPGRADE in scope
        self._http = h11.Connection(h11.CLIENT)
        self._answer = Answer(scope["method"], upgrading=self._upgrading)
        self._head_due: asyncio.Timeout | None = None
        try:
            self._request = self._http.send(self._head())
        except h11.LocalProtocolError:
            raise Refusal(400, "that request cannot be passed on as HTTP/1.1") from None

    async def run(self, stream: StreamSocket) -> None:
        self._stream = stream
        try:
            async with asyncio.TaskGroup() as group:
                # A server may answer before it has read all of the request.
                upload = group.create_task(self._upload())
                head, body = await self._read_head()
                if head.status == 101:
                    await upload
                    upload = group.create_task(self._frames_in())
                await self._download(head, body)
                upload.cancel()
        except ExceptionGroup as faults:
            raise faults.exceptions[0] from None

    def _head(self) -> h11.Request:
        scope, given = self._scope, dict(self._scope["headers"])
        framing = [(b"connection", b"close")]
        if self._upgrading:
            framing = _WEBSOCKET
        elif b"transfer-encoding" in given:
            framing.append((b"transfer-encoding", b"chunked"))
        elif b"content-length" in given:
            framing.append((b"content-length", given[b"content-length"]))
        query = scope["query_string"]
        return h11.Request(
            method=scope["method"],
            target=(scope["raw_path"] or b"/") + (b"?" + query if query else b""),
            headers=headers.for_server(scope["headers"], self._ends) + framing,
        )

    async def _upload(self) -> None:
        more = not self._upgrading
        with suppress(OSError):  # The server reads no more, but its answer may still come.
            await self._write(self._request)
            while more:
                data, more = await self._piece_of_request()
                await self._write(data and self._http.send(h11.Data(data)))
                if self._head_due and not self._head_due.expired():
                    now = asyncio.get_running_loop().time()
                    self._head_due.reschedule(now + self._options.preview_timeout)
            await self._write(self._http.send(h11.EndOfMessage()))
        if not self._upgrading:
            while (await self._receive())["type"] == "http.request":
                pass
            raise ClientDisconnect

    async def _piece_of_request(self) -> tuple[bytes, bool]:
        seconds = self._options.read_timeout
        try:
            async with asyncio.timeout(seconds):
                message = await self._receive()
        except TimeoutError:
            raise Refusal(408, f"no more of the body came for {seconds:g} s") from None
        if message["type"] != "http.request":
            raise ClientDisconnect
        return message.get("body", b""), message.get("more_body", False)

    async def _read_head(self) -> tuple[Head, bytes]:
        """Gives the answer's head, and what came with it of its body."""
        body = b""
        with self._reading():
            async with asyncio.timeout(self._options.preview_timeout) as self._head_due:
                while not self._answer.head:
                    body = await self._read()
        self._head_due = None
        return self._answer.head, body

    async def _download(self, head: Head, body: bytes) -> None:
        framing = [(b"content-length", head.length)] if head.length else []
        kept = headers.for_visitor(head.headers, self._ends)
        kept += _WEBSOCKET if head.status == 101 else framing
        await self._send({"type": "http.response.start", "status": head.status, "headers": kept})
        media_type = dict(head.headers).get(b"content-type", b"").lower()
        may_be_silent = head.status == 101 or media_type.startswith(b"text/event-stream")
        while not self._answer.complete:
            await self._pass_on(body)
            with self._reading():
                async with asyncio.timeout(
                    None if may_be_silent else self._options.preview_timeout
                ):
                    body = await self._read()
        await self._pass_on(body, more=False)

    async def _frames_in(self) -> None:
        with suppress(OSError):  # What the server sent last, such as its close frame, still goes.
            while (message := await self._receive())["type"] == "http.request":
                await self._write(message["body"])
            raise ClientDisconnect

    async def _pass_on(self, data: bytes, *, more: bool = True) -> None:
        await self._send({"type": "http.response.body", "body": data, "more_body": more})

    async def _read(self) -> bytes:
        await asyncio.sleep(0)  # A server that is never behind would leave others no turn.
        return self._answer.feed(await asyncio.get_running_loop().sock_recv(self._stream, PIECE))

    async def _write(self, data: bytes | None) -> None:
        if data:
            await asyncio.get_running_loop().sock_sendall(self._stream, data)

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except NotHttp:
            raise Refusal(
                502,
                "the sandbox's server gave no valid HTTP/1.1 answer; it must not use TLS, "
                f"and may send {MAX_HEADERS} headers in {MAX_HEAD >> 10} KiB",
            ) from None
        except TimeoutError:
            seconds = self._options.preview_timeout
            raise Refusal(504, f"the sandbox's server gave no answer in {seconds:g} s") from None
