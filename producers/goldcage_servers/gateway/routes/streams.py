"""WebSockets to a session's ports and processes.

Binary messages are the stream's bytes, and an empty one ends its direction. A close with the code
1000 is a clean end, and any other end is a break.
"""

import asyncio
import re
import socket
from contextlib import suppress

from fastapi import APIRouter
from starlette.websockets import WebSocket, WebSocketDisconnect

from goldcage_core.contract.live import MAX_MESSAGE, NO_RESUME, Attach, Port, Target
from goldcage_core.errors import StreamBroken
from goldcage_core.stream_socket import StreamSocket
from goldcage_servers.gateway.deps import caller_of, gateway_of, prefers
from goldcage_servers.gateway.live import dialled
from goldcage_servers.gateway.problems import Problem
from goldcage_servers.gateway.socket_reply import close_message
from goldcage_servers.gateway.visits import LINK
from goldcage_servers.gateway.waiting import seen_by

CLEAN, NOT_BINARY, BROKEN = 1000, 1003, 1011
HOLD = 30.0
"""Seconds that a request waits for its session to resume, which is less than clients wait."""
GONE = "the connection to the gateway's client broke"


async def port(client: WebSocket) -> None:
    number = client.path_params["port"]
    await _serve(client, Port(int(number) if re.fullmatch("[0-9]{1,9}", number) else number))


async def attach(client: WebSocket) -> None:
    await _serve(client, Attach(client.path_params["job"]))


router = APIRouter()
router.add_websocket_route("/v1/sessions/{id}/ports/{port}", port)
router.add_websocket_route("/v1/sessions/{id}/processes/{job}/attach", attach)


async def _serve(client: WebSocket, target: Target) -> None:
    gateway, caller = gateway_of(client.scope), caller_of(client.scope)
    if client.scope["query_string"]:
        raise Problem(422, "this route takes no parameters")
    sessions = gateway.ledger.sessions
    session = await gateway.call(sessions.get, client.path_params["id"], seen_by(caller))
    via, wake = f"key:{caller.key_id}", not prefers(client, NO_RESUME)
    async with dialled(gateway, session, target, via, wake=wake, within=HOLD) as stream:
        await client.accept()
        await _carry(client, stream, gateway.options.write_timeout)


async def _carry(client: WebSocket, stream: StreamSocket, linger: float) -> None:
    lost = asyncio.Event()

    async def give_up() -> None:
        """What a client sent before it left may still go in, but not for ever."""
        await lost.wait()
        await asyncio.sleep(linger)
        stream.cut(GONE)

    with gateway_of(client.scope).visit.on_hang_up(lost.set):
        async with asyncio.TaskGroup() as tasks:
            outward = tasks.create_task(_outward(client, stream))
            others = outward, tasks.create_task(give_up())
            await _inward(client, stream)
            for task in others:
                task.cancel()
        # The last bytes may wait in the kernel for a slow reader, whose close confirms them.
        if LINK in client.scope and not (stream.broken or client.scope[LINK].lost):
            await lost.wait()


async def _inward(client: WebSocket, stream: StreamSocket) -> None:
    """Returns once either side has closed the WebSocket."""
    loop = asyncio.get_running_loop()
    while (message := await client.receive())["type"] == "websocket.receive":
        if (data := message.get("bytes")) is None:
            stream.cut(why := "a stream takes only binary messages")
            return await _close(client, NOT_BINARY, why)
        with suppress(OSError):  # The stream is over, which `_outward` tells after its last bytes.
            if data:
                await loop.sock_sendall(stream, data)
            else:
                stream.shutdown(socket.SHUT_WR)
    if message["code"] != CLEAN:
        stream.cut(GONE)
    return None


async def _outward(client: WebSocket, stream: StreamSocket) -> None:
    loop = asyncio.get_running_loop()
    try:
        while data := await loop.sock_recv(stream, MAX_MESSAGE):
            await client.send_bytes(data)
        await client.send_bytes(b"")
        await asyncio.wrap_future(stream.ended)
        stream.check()
    except StreamBroken as error:
        await _close(client, BROKEN, str(error))
    except (WebSocketDisconnect, RuntimeError):  # It is closed already.
        return
    else:
        await _close(client, CLEAN)


async def _close(client: WebSocket, code: int, why: str = "") -> None:
    with suppress(WebSocketDisconnect, RuntimeError):
        await client.send(close_message(code, why))
