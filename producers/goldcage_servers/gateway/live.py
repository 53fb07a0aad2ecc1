"""Opens live streams for a gateway's requests, within their tenants' limits."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from goldcage_core.contract.live import Target
from goldcage_core.ledger.sessions.records import SessionRecord
from goldcage_core.stream_socket import StreamSocket
from goldcage_servers.gateway.state import Gateway

CUT_SHORT = "the request that held the stream was cut short"


@asynccontextmanager
async def dialled(
    gateway: Gateway, session: SessionRecord, target: Target, via: str
) -> AsyncIterator[StreamSocket]:
    """Gives a stream's socket, set not to block. Leaving by an exception breaks the stream."""
    with gateway.streams.counted(gateway.visit.account):
        stream = await gateway.dial(gateway.ledger.live.dial, session, target, via)
        stream.setblocking(False)
        with stream, gateway.streams.held(stream):
            try:
                yield stream
            except BaseException:
                stream.cut(CUT_SHORT)
                raise


class _Reader(asyncio.StreamReader):
    """The event loop reads by the descriptor, so a break would look like an end."""

    def __init__(self, stream: StreamSocket) -> None:
        super().__init__()
        self._stream = stream

    async def read(self, n: int = -1) -> bytes:
        if not (data := await super().read(n)) and n:
            self._stream.check()
        return data


@asynccontextmanager
async def opened(
    gateway: Gateway, session: SessionRecord, target: Target, via: str
) -> AsyncIterator[tuple[asyncio.StreamReader, asyncio.StreamWriter]]:
    """Gives a stream as asyncio's. At the end of one that broke, `read` raises `StreamBroken`.

    What `drain` has not passed on is dropped on leaving.
    """
    loop = asyncio.get_running_loop()
    async with dialled(gateway, session, target, via) as stream:
        protocol = asyncio.StreamReaderProtocol(reader := _Reader(stream))
        transport, _ = await loop.create_connection(lambda: protocol, sock=stream.dup())
        transport.set_write_buffer_limits(0)
        writer = asyncio.StreamWriter(transport, protocol, reader, loop)
        try:
            yield reader, writer
        finally:
            transport.abort()
