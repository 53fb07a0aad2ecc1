"""uvicorn's WebSocket, with bounds on what a client can make it hold.

uvicorn answers every ping of a client that reads nothing, keeps any number of empty fragments, and
waits for ever to close. As with protocol.py, its class is undocumented and has a contract test.
"""

from typing import Any, cast

from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol
from websockets.frames import Frame

from goldcage_core.contract.live import MAX_MESSAGE, PING_EVERY
from goldcage_servers.gateway.visits import LINK, Link

LAST_BYTES = 5.0
"""Seconds that a client has to read what is left, once its route has ended."""


class SocketProtocol(WebSocketsSansIOProtocol):
    """One connection, after its upgrade."""

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self._link = Link()
        self.close_timeout = 86_400  # The route decides how long to wait.

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._link.lose()

    def handle_ping(self) -> None:
        if self.writable.is_set():
            super().handle_ping()
        else:
            self.conn.data_to_send()

    def handle_cont(self, event: Frame) -> None:
        if event.data or event.fin:
            super().handle_cont(event)

    async def run_asgi(self) -> None:
        cast(dict[str, Any], self.scope)[LINK] = self._link
        try:
            await super().run_asgi()
        finally:
            if not self._link.lost:
                self._link.on_loss.add(
                    self.loop.call_later(LAST_BYTES, self.transport.abort).cancel
                )


OPTIONS: dict[str, Any] = {
    "ws": SocketProtocol,
    "ws_max_size": MAX_MESSAGE,
    "ws_per_message_deflate": False,
    "ws_ping_interval": PING_EVERY,
    "ws_ping_timeout": None,  # A client that is held back, or holds back, cannot answer.
}
"""For `uvicorn.Config`."""
