"""One request to a sandbox's server and its answer, each passed on as it comes.

h11 reads the answer, which is hostile. A WebSocket's frames are passed on unread, so a message
of any size costs no more memory than a page does.
"""

import asyncio
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import h11
from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope, Send

from goldcage_core.stream_socket import StreamSocket
from goldcage_servers.gateway.settings import MAX_HEAD, GatewaySettings
from goldcage_servers.previews import headers
from goldcage_servers.previews.headers import Ends, Header
from goldcage_servers.previews.upgrades import UPGRADE

PIECE = 64 << 10
MAX_HEADERS = 200
MAX_INTERIM = 16
"""Answers such as `103 Early Hints` that may come before the real one. None is passed on."""
TURN = 64
"""Pieces after which other requests get a turn, as a server may send one byte in each."""

_CONTROL = re.compile(rb"[\x00-\x08\x0a-\x1f\x7f]")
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
        self._http = h11.Connection(h11.CLIENT, max_incomplete_event_size=MAX_HEAD)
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
                answer = await self._answer()
                if answer.status_code == 101:
                    await upload
                    upload = group.create_task(self._frames_in())
                    await self._frames_out(answer)
                else:
                    await self._download(answer)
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

    async def _answer(self) -> h11.Response | h11.InformationalResponse:
        with self._reading():
            async with asyncio.timeout(self._options.preview_timeout) as self._head_due:
                for _ in range(MAX_INTERIM + 1):
                    answer = await self._event(None)
                    if not isinstance(answer, h11.InformationalResponse):
                        break
                    if answer.status_code == 101:
                        break
        self._head_due = None
        if not isinstance(answer, h11.Response | h11.InformationalResponse):
            raise _not_http()
        size = sum(len(name) + len(value) for name, value in answer.headers)
        if len(answer.headers) > MAX_HEADERS or size > MAX_HEAD:
            raise _not_http()
        known = answer.status_code == 101 or 200 <= answer.status_code < 600
        if not known or any(_CONTROL.search(value) for _, value in answer.headers):
            raise _not_http()
        return answer

    async def _download(self, answer: h11.Response | h11.InformationalResponse) -> None:
        given, framing = dict(answer.headers), []
        sized = b"content-length" in given and b"transfer-encoding" not in given
        if sized and answer.status_code not in (204, 304):
            framing.append((b"content-length", given[b"content-length"]))
        await self._start(answer, framing)
        events = given.get(b"content-type", b"").lower().startswith(b"text/event-stream")
        silence, count = None if events else self._options.preview_timeout, 0
        while True:
            with self._reading():
                event = await self._event(silence)
            if not isinstance(event, h11.Data):
                return await self._pass_on(b"", more=False)
            await self._pass_on(bytes(event.data))
            if not (count := count + 1) % TURN:
                await asyncio.sleep(0)

    async def _frames_out(self, answer: h11.Response | h11.InformationalResponse) -> None:
        await self._start(answer, _WEBSOCKET)
        await self._pass_on(self._http.trailing_data[0])
        while data := await self._read():
            await self._pass_on(data)
        await self._pass_on(b"", more=False)

    async def _frames_in(self) -> None:
        with suppress(OSError):  # What the server sent last, such as its close frame, still goes.
            while (message := await self._receive())["type"] == "http.request":
                await self._write(message["body"])
            raise ClientDisconnect

    async def _start(
        self, answer: h11.Response | h11.InformationalResponse, framing: list[Header]
    ) -> None:
        kept = headers.for_visitor(answer.headers, self._ends) + framing
        await self._send(
            {"type": "http.response.start", "status": answer.status_code, "headers": kept}
        )

    async def _pass_on(self, data: bytes, *, more: bool = True) -> None:
        await self._send({"type": "http.response.body", "body": data, "more_body": more})

    async def _event(self, silence: float | None) -> object:
        while (event := self._http.next_event()) is h11.NEED_DATA:
            async with asyncio.timeout(silence):
                self._http.receive_data(await self._read())
        return event

    async def _read(self) -> bytes:
        await asyncio.sleep(0)  # A server that is never behind would leave others no turn.
        return await asyncio.get_running_loop().sock_recv(self._stream, PIECE)

    async def _write(self, data: bytes | None) -> None:
        if data:
            await asyncio.get_running_loop().sock_sendall(self._stream, data)

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except h11.RemoteProtocolError:
            raise _not_http() from None
        except TimeoutError:
            seconds = self._options.preview_timeout
            raise Refusal(504, f"the sandbox's server gave no answer in {seconds:g} s") from None


def _not_http() -> Refusal:
    return Refusal(
        502,
        "the sandbox's server gave no valid HTTP/1.1 answer; it must not use TLS, "
        f"and may send {MAX_HEADERS} headers in {MAX_HEAD >> 10} KiB",
    )
