"""Responses and request bodies that pass through in pieces."""

import asyncio
import re
import threading
from collections import deque
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar
from urllib.parse import quote

from starlette.background import BackgroundTask
from starlette.requests import ClientDisconnect, Request
from starlette.responses import StreamingResponse
from starlette.types import Receive, Scope, Send

from goldcage_core.contract.content import Streamed
from goldcage_core.contract.options import MAX_FILE_BYTES, MIB
from goldcage_servers.gateway.fragments import OCTETS
from goldcage_servers.gateway.state import Gateway
from goldcage_servers.gateway.visits import current, leaving_nothing

T = TypeVar("T")

PIECES = 3 * MIB
"""What a download holds: a piece, the next, and a part in its connection."""
GATHERED = 5 * MIB
"""And an upload."""

# Control characters, marks that reorder or hide text, and what a file system would obey.
_UNSAFE = re.compile(
    '[\x00-\x1f\x7f-\x9f\u061c\u200b-\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff\\\\:*?"<>|]'
)


class InPieces(StreamingResponse):
    """A response that keeps no piece once it is sent, or once its client has gone."""

    source: AsyncGenerator[bytes, None]

    def __init__(
        self, status: int, media_type: str, headers: Mapping[str, str] | None = None
    ) -> None:
        super().__init__((), status, headers, media_type)
        self.ready: list[bytes] = []
        """What goes before the rest of `source`."""
        self.once_sent: Callable[[], Awaitable[object]] | None = None
        """What to do if all of it is sent."""

    async def stream_response(self, send: Send) -> None:
        start = {"status": self.status_code, "headers": self.raw_headers}
        with leaving_nothing():
            await send({"type": "http.response.start", **start})
            while await self._send_next(send):
                pass
            await send({"type": "http.response.body"})
            self.background = self.once_sent and BackgroundTask(self.once_sent)

    async def _send_next(self, send: Send) -> bool:
        piece = self.ready.pop() if self.ready else await anext(self.source, None)
        if piece:
            await send({"type": "http.response.body", "body": piece, "more_body": True})
        return piece is not None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await super().__call__(scope, receive, send)
        finally:
            self.ready.clear()
            await self.source.aclose()


async def stream(
    source: AsyncGenerator[bytes, None],
    media_type: str,
    headers: Mapping[str, str],
    *,
    holds: int = 2 * PIECES,
) -> InPieces:
    """Makes a response that sends `source` piece by piece, once there is room for what it `holds`.

    The first piece is had before any header goes, so that its failure is still a problem.
    """
    if holds:
        await current.get().stream(holds)
    response = InPieces(200, media_type, headers)
    response.source, response.ready = source, [await anext(source, b"")]
    return response


async def download(gateway: Gateway, content: Streamed, name: str) -> InPieces:
    """Makes a response that a browser saves and never runs, whatever it holds.

    `AuthMiddleware` adds nosniff and a content security policy.
    """

    async def pieces() -> AsyncGenerator[bytes, None]:
        source, left = content.pieces(), len(content)

        def read() -> bytes:
            nonlocal left
            piece = next(source, b"")
            if (left := left - len(piece)) <= 0:
                deque(source, 0)  # A file that fails its digest must not reach its full length.
            return piece

        while piece := await gateway.transfer(read):
            yield piece
            if left <= 0:
                return

    headers = {
        "Content-Disposition": attachment(name),
        "Content-Length": str(len(content)),
        "Accept-Ranges": "none",  # Only the whole can be checked against its digest.
    }
    return await stream(pieces(), OCTETS, headers, holds=min(len(content) + 1, PIECES))


def attachment(path: str) -> str:
    """Makes the Content-Disposition for a name that an action chose."""
    name = _UNSAFE.sub("_", path.rpartition("/")[2]).strip(". ") or "file"
    plain = re.sub(r"[^A-Za-z0-9._-]", "_", name)
    return f"attachment; filename=\"{plain}\"; filename*=UTF-8''{quote(name, safe='')}"


async def consume(
    request: Request, work: Callable[[Iterator[bytes]], T], *, whole: bool = False
) -> T:
    """Gives the body to blocking `work`, on a thread of its own, as the client sets the pace.

    It first waits for room, which is more if `work` keeps the body `whole`.
    """
    size, visit = int(request.headers.get("content-length", MAX_FILE_BYTES)), current.get()
    holds = 2 * min(size, MAX_FILE_BYTES) if whole else min(3 * size, GATHERED)
    await visit.take(visit.buffers.incoming, holds)
    loop, source, lock = asyncio.get_running_loop(), request.stream(), threading.Lock()
    coming: Future[bytes] | None = None
    stopped = False

    async def gather() -> bytes:
        piece = bytearray()
        while len(piece) < MIB and (data := await anext(source, None)) is not None:
            piece += data
        return bytes(piece)

    def pull() -> bytes:
        nonlocal coming
        with lock:
            if stopped:
                raise ClientDisconnect
            coming = asyncio.run_coroutine_threadsafe(gather(), loop)
        return coming.result()

    thread = ThreadPoolExecutor(1, "upload")
    try:
        return await loop.run_in_executor(thread, work, iter(pull, b""))
    finally:
        thread.shutdown(wait=False)
        visit.buffers.incoming.give_back(visit.account, holds)
        with lock:
            stopped = True
            if coming:
                coming.cancel()
