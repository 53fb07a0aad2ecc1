"""Opens live streams for a gateway's requests, within their tenants' limits."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from goldcage_core.contract.live import Target
from goldcage_core.ledger.live import RESUME_WITHIN
from goldcage_core.ledger.sessions.records import SessionRecord
from goldcage_core.stream_socket import StreamSocket
from goldcage_servers.gateway.state import Gateway

CUT_SHORT = "the request that held the stream was cut short"


@asynccontextmanager
async def dialled(
    gateway: Gateway,
    session: SessionRecord,
    target: Target,
    via: str,
    *,
    wake: bool = True,
    within: float = RESUME_WITHIN,
) -> AsyncIterator[StreamSocket]:
    """Gives a stream's socket, set not to block. Leaving by an exception breaks the stream."""
    with gateway.streams.counted(gateway.visit.account):
        stream = await gateway.dial(
            gateway.ledger.live.dial, session, target, via, wake=wake, within=within
        )
        stream.setblocking(False)
        with stream, gateway.streams.held(stream):
            try:
                yield stream
            except BaseException:
                stream.cut(CUT_SHORT)
                raise
