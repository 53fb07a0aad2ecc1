"""What the gateway's WebSockets assume of uvicorn, and the bounds that they add to it."""

import asyncio

import pytest
import uvicorn
from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol
from uvicorn.server import ServerState
from websockets.frames import Frame, Opcode

from goldcage_servers.gateway import socket_protocol
from goldcage_servers.gateway.protocol import Protocol
from goldcage_servers.gateway.socket_protocol import SocketProtocol
from tests.servers.gateway.test_uvicorn_contract import Wire, post
from tests.support.waiting import WAIT

UPGRADE = (
    b"GET /socket HTTP/1.1\r\nHost: h\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n"
    b"Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n"
)


class SocketWire(Wire):
    """Its app accepts a WebSocket, and closes it at the first message."""

    def __init__(self):
        super().__init__()
        self.aborted = asyncio.Event()
        options = socket_protocol.OPTIONS
        config = uvicorn.Config(self.app, log_config=None, interface="asgi3", **options)
        self.protocol = Protocol(config=config, server_state=ServerState(), app_state={})
        self.protocol.read_timeout = 600
        self.protocol.connection_made(self)

    async def app(self, scope, receive, send):
        if scope["type"] == "http":
            return await super().app(scope, receive, send)
        await receive()
        await send({"type": "websocket.accept"})
        await receive()
        return await send({"type": "websocket.close"})

    def set_protocol(self, protocol):
        self.protocol = protocol

    def abort(self):
        self.aborted.set()


def frame(opcode, data=b"", fin=True):
    return Frame(opcode, data, fin).serialize(mask=True)


def played(play):
    async def run():
        await play(wire := SocketWire())
        return wire

    return asyncio.run(run())


def test_every_public_method_of_ours_still_overrides_one_of_uvicorns():
    methods = [name for name, value in vars(SocketProtocol).items() if callable(value)]
    theirs = WebSocketsSansIOProtocol
    assert [name for name in methods if hasattr(theirs, name) == name.startswith("_")] == []


def test_an_upgrade_stops_the_clock_of_its_head():
    async def play(wire):
        http = wire.protocol
        await wire.receives(post(b"/first", b"one"), UPGRADE[:20], UPGRADE[20:])
        assert not http._deadline

    assert b"HTTP/1.1 101" in played(play).sent


def test_no_upgrade_comes_in_the_middle_of_an_answer():
    async def play(wire):
        wire.finish.clear()
        await wire.receives(post(b"/first", b"one"), UPGRADE)

    assert isinstance(played(play).protocol, Protocol)


def test_pings_are_answered_only_while_the_client_reads():
    async def play(wire):
        await wire.receives(UPGRADE, frame(Opcode.PING, b"first"))
        wire.protocol.pause_writing()
        await wire.receives(frame(Opcode.PING, b"unread"))
        wire.protocol.resume_writing()
        await wire.receives(frame(Opcode.PING, b"last"))

    assert played(play).sent.endswith(b"\x8a\x05first\x8a\x04last")


@pytest.mark.parametrize("data", [b"", b"yz"])
def test_fragments_cost_no_more_than_their_bytes(data):
    fragments = frame(Opcode.BINARY, b"x", False) + frame(Opcode.CONT, data, False) * 100

    wire = played(lambda wire: wire.receives(UPGRADE, fragments))

    assert wire.protocol.frames == [b"x" + data * 100]


def test_of_many_small_messages_few_are_parsed_before_they_are_wanted():
    async def play(wire):
        await wire.receives(UPGRADE)
        wire.protocol.data_received(frame(Opcode.BINARY, b"x") * 30_000)
        assert 0 < wire.protocol.queue.qsize() < 1000

    played(play)


def test_others_get_a_turn_among_many_pings_and_none_is_lost():
    pong = b"\x8a\x01x"

    async def play(wire):
        await wire.receives(UPGRADE)
        wire.protocol.data_received(frame(Opcode.PING, b"x") * 3000)
        assert 0 < wire.sent.count(pong) < 1000
        await wire.receives(b"")

    assert played(play).sent.count(pong) == 3000


def test_a_client_that_ignores_the_close_is_dropped(monkeypatch):
    monkeypatch.setattr(socket_protocol, "LAST_BYTES", 0)

    async def play(wire):
        await wire.receives(UPGRADE, frame(Opcode.BINARY, b"x"))
        await asyncio.wait_for(wire.aborted.wait(), WAIT)

    assert played(play).aborted.is_set()
