"""What the gateway's server assumes of uvicorn. Run this before changing its version."""

import asyncio
import json

import pytest
import uvicorn
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol
from uvicorn.server import ServerState

from goldcage_servers.gateway.protocol import Protocol
from goldcage_servers.gateway.settings import MAX_HEAD
from goldcage_servers.server import _Server


class Wire(asyncio.Transport):
    """One connection in memory, to an app that echoes each body once `finish` is set."""

    def __init__(self):
        super().__init__()
        self.sent, self.closed, self.paths, self.finish = b"", False, [], asyncio.Event()
        self.finish.set()
        config = uvicorn.Config(self.app, ws="none", log_config=None, interface="asgi3")
        self.protocol = Protocol(config=config, server_state=ServerState(), app_state={})
        self.protocol.read_timeout = 600
        self.protocol.connection_made(self)

    async def app(self, scope, receive, send):
        self.paths.append(scope["path"])
        body, more = b"", True
        while more:
            message = await receive()
            body, more = body + message.get("body", b""), message.get("more_body")
        headers = [(b"content-length", b"%d" % len(body))]
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        await self.finish.wait()
        await send({"type": "http.response.body", "body": body})

    async def receives(self, *pieces):
        for piece in pieces:
            self.protocol.data_received(piece)
            for _ in range(10):  # Nothing here waits on more than the loop's next turns.
                await asyncio.sleep(0)

    def write(self, data):
        self.sent += data

    def close(self):
        self.closed = True

    def is_closing(self):
        return self.closed

    def get_write_buffer_size(self):
        return 0

    def pause_reading(self): ...

    def resume_reading(self): ...


def post(path, body, extra=b""):
    return b"POST %s HTTP/1.1\r\n%sContent-Length: %d\r\n\r\n%s" % (path, extra, len(body), body)


def after(*pieces, stalled=False):
    async def play():
        wire = Wire()
        if stalled:
            wire.finish.clear()
        await wire.receives(*pieces)
        return wire

    return asyncio.run(play())


@pytest.mark.parametrize(
    ("ours", "theirs"), [(Protocol, HttpToolsProtocol), (_Server, uvicorn.Server)]
)
def test_every_public_method_of_ours_still_overrides_one_of_uvicorns(ours, theirs):
    methods = [name for name, value in vars(ours).items() if callable(value)]
    assert [name for name in methods if hasattr(theirs, name) == name.startswith("_")] == []


@pytest.mark.parametrize("size", [1, 1000])
@pytest.mark.parametrize("offer", [b"h2c", b"websocket"])
def test_an_offer_of_an_upgrade_makes_one_request_with_its_body(offer, size):
    headers = b"Connection: Upgrade\r\nUpgrade: %s\r\n" % offer
    data = post(b"/first", b"one", headers) + post(b"/second", b"two")
    wire = after(*(data[at : at + size] for at in range(0, len(data), size)))
    assert wire.paths == ["/first", "/second"]
    assert [answer[-3:] for answer in wire.sent.split(b"HTTP/1.1 200")[1:]] == [b"one", b"two"]
    assert not wire.closed


def test_the_next_request_stops_the_timer_that_closes_an_idle_connection():
    first = post(b"/first", b"one")
    assert not after(first).protocol.timeout_keep_alive_task.cancelled()
    assert after(first, b"P").protocol.timeout_keep_alive_task.cancelled()


@pytest.mark.parametrize(
    ("head", "status"),
    [(b"nonsense\r\n\r\n", 400), (b"GET /" + b"x" * MAX_HEAD, 431)],
    ids=["malformed", "too large"],
)
def test_a_bad_head_is_refused_between_answers_and_never_inside_one(head, status):
    between = after(post(b"/first", b"one"), head)
    start, _, body = between.sent.partition(b"\r\n\r\none")[2].partition(b"\r\n\r\n")
    assert (int(start.split()[1]), json.loads(body)["status"]) == (status, status)
    inside = after(post(b"/first", b"one"), head, stalled=True)
    assert inside.sent.count(b"HTTP/1.1") == 1
    assert between.closed
    assert inside.closed


def test_reading_goes_on_after_a_large_body_so_that_a_hang_up_is_heard():
    request = post(b"/first", b"x" * 100_000)
    wire = after(request[:100], request[100:], stalled=True)
    assert wire.protocol.cycle.response_started
    assert not wire.protocol.flow.read_paused
