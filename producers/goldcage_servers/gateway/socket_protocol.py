"""uvicorn's WebSocket, with bounds on what a client can make it hold.

uvicorn parses any number of frames in one turn, keeps each fragment apart, answers every ping of a
client that reads nothing, and cannot tell a client that is held back from one that has vanished.
As with protocol.py, its class is undocumented and has a contract test.
"""

import asyncio
from typing import Any, cast

from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol
from websockets.frames import Frame

from goldcage_core.contract.live import MAX_MESSAGE, PING_EVERY, SILENT_PINGS
from goldcage_servers.gateway.visits import LINK, Link

LAST_BYTES = 5.0
"""Seconds that a client has to read what is left, once its route has ended."""
SLICE = 4 << 10
"""Bytes that are parsed at once. They may be 700 frames, and each costs far more than its size."""


class SocketProtocol(WebSocketsSansIOProtocol):
    """One connection, after its upgrade."""

    _listening: asyncio.TimerHandle | None = None
    _silence = 0
    """Intervals between pings that have begun since the client last sent or took anything."""
    _had_frames = False

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self._link, self._unparsed = Link(), bytearray()
        self.close_timeout = 86_400  # The route decides how long to wait.

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        if self._listening:
            self._listening.cancel()
        self._link.lose()

    def data_received(self, data: bytes) -> None:
        self._silence = 0
        self._unparsed += data
        self._parse()

    def resume_writing(self) -> None:
        self._silence = 0
        super().resume_writing()

    def start_keepalive(self) -> None:
        super().start_keepalive()
        self._listen()

    def handle_events(self) -> None:
        self._had_frames = bool(self.conn.events)
        super().handle_events()

    def handle_ping(self) -> None:
        if self.writable.is_set():
            super().handle_ping()
        else:
            self.conn.data_to_send()

    def handle_cont(self, event: Frame) -> None:
        frames = cast(list[Any], self.frames)
        if not isinstance(frames[0], bytearray):
            frames[0] = bytearray(frames[0])
        frames[0] += event.data
        if event.fin:
            self.send_receive_event_to_app()

    async def receive(self) -> Any:
        if self.read_paused and self.queue.empty():
            self.read_paused = False
            self.loop.call_soon(self._parse)
        return await self.queue.get()

    async def run_asgi(self) -> None:
        cast(dict[str, Any], self.scope)[LINK] = self._link
        try:
            await super().run_asgi()
        finally:
            if not self._link.lost:
                self._link.on_loss.add(
                    self.loop.call_later(LAST_BYTES, self.transport.abort).cancel
                )

    def _parse(self) -> None:
        """Parses up to the next frames, unless the route has yet to ask for another message."""
        self._had_frames = False
        while not (self.transport.is_closing() or self.read_paused):
            if not self._unparsed:
                self.transport.resume_reading()
                return
            if self._had_frames:
                self.transport.pause_reading()
                self.loop.call_soon(self._parse)
                return
            piece = bytes(self._unparsed[:SLICE])
            del self._unparsed[:SLICE]
            super().data_received(piece)

    def _listen(self) -> None:
        self._listening = self.loop.call_later(self.ping_interval or PING_EVERY, self._listen)
        if self.read_paused:  # A client that is held back cannot be heard.
            self._silence = 0
        elif self._silence >= SILENT_PINGS:
            self.transport.abort()
        else:
            self._silence += 1


OPTIONS: dict[str, Any] = {
    "ws": SocketProtocol,
    "ws_max_size": MAX_MESSAGE,
    "ws_per_message_deflate": False,
    "ws_ping_interval": PING_EVERY,
    "ws_ping_timeout": None,  # It would drop a client whose pong, or our ping, waits behind data.
}
"""For `uvicorn.Config`."""
