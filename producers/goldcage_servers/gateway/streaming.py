"""Responses and request bodies that pass through in pieces."""

import asyncio
import re
import threading
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar
from urllib.parse import quote

from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response, StreamingResponse
from starlette.types import Receive, Scope, Send

from goldcage_core.contract.content import Streamed
from goldcage_core.contract.options import MIB
from goldcage_servers.gateway.fragments import OCTETS
from goldcage_servers.gateway.state import Gateway

T = TypeVar("T")

# Control characters, marks that reorder or hide text, and what a file system would obey.
_UNSAFE = re.compile(
    '[\x00-\x1f\x7f-\x9f\u061c\u200b-\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff\\\\:*?"<>|]'
)


class _Stream(StreamingResponse):
    source: AsyncGenerator[bytes, None]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await super().__call__(scope, receive, send)
        finally:
            await self.source.aclose()


async def stream(
    source: AsyncGenerator[bytes, None], media_type: str, headers: Mapping[str, str]
) -> Response:
    """Makes a response that sends `source` piece by piece.

    The first piece is had before any header goes, so that its failure is still a problem.
    """
    first = await anext(source, b"")

    async def pieces() -> AsyncIterator[bytes]:
        yield first
        async for piece in source:
            yield piece

    response = _Stream(pieces(), headers=headers, media_type=media_type)
    response.source = source
    return response


async def download(gateway: Gateway, content: Streamed, name: str) -> Response:
    """Makes a response that a browser saves and never runs, whatever it holds.

    `AuthMiddleware` adds nosniff and a content security policy.
    """

    async def pieces() -> AsyncGenerator[bytes, None]:
        # One piece behind: a file that fails its digest must not reach its full length.
        source, held = content.pieces(), b""
        while piece := await gateway.transfer(next, source, b""):
            if held:
                yield held
            held = piece
        yield held

    headers = {
        "Content-Disposition": attachment(name),
        "Content-Length": str(len(content)),
        "Accept-Ranges": "none",  # Only the whole can be checked against its digest.
    }
    return await stream(pieces(), OCTETS, headers)


def attachment(path: str) -> str:
    """Makes the Content-Disposition for a name that an action chose."""
    name = _UNSAFE.sub("_", path.rpartition("/")[2]).strip(". ") or "file"
    plain = re.sub(r"[^A-Za-z0-9._-]", "_", name)
    return f"attachment; filename=\"{plain}\"; filename*=UTF-8''{quote(name, safe='')}"


async def consume(request: Request, work: Callable[[Iterator[bytes]], T]) -> T:
    """Gives the body to blocking `work`, on a thread of its own, as the client sets the pace."""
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
        with lock:
            stopped = True
            if coming:
                coming.cancel()
