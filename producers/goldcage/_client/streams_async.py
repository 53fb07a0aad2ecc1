"""Makes asyncio's reader and writer of a live stream's socket."""

import asyncio
import socket

from goldcage_core.errors import StreamBroken
from goldcage_core.stream_socket import StreamSocket


class _Protocol(asyncio.StreamReaderProtocol):
    """Some event loops read by the descriptor, where a break would look like an end."""

    def __init__(self, reader: asyncio.StreamReader, stream: socket.socket) -> None:
        super().__init__(reader)
        self._reader, self._stream = reader, stream

    def eof_received(self) -> bool | None:
        if isinstance(self._stream, StreamSocket) and (why := self._stream.broken):
            self._reader.set_exception(StreamBroken(why))
            return False
        return super().eof_received()


async def open_streams(stream: socket.socket) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
    loop, reader = asyncio.get_running_loop(), asyncio.StreamReader()
    protocol = _Protocol(reader, stream)
    transport, _ = await loop.create_connection(lambda: protocol, sock=stream)
    return reader, asyncio.StreamWriter(transport, protocol, reader, loop)
