"""The answer to a WebSocket's request: a refusal before the upgrade, or a close after it."""

import asyncio
from contextlib import suppress

from starlette.types import Message, Receive, Scope, Send

from goldcage_servers.gateway import problems
from goldcage_servers.gateway.problems import Problem

REFUSED, FAILED = 1008, 1011
MAX_REASON = 123
"""Bytes, by RFC 6455."""
LAST_WORD = 1.0
"""Seconds that a client who is not reading has to take a close."""


def close_message(code: int, why: str) -> Message:
    reason = why.encode(errors="replace")[:MAX_REASON].decode(errors="ignore")
    return {"type": "websocket.close", "code": code, "reason": reason}


class SocketReply:
    """Passes on what a WebSocket's route sends, and ends it with the cause of a failure."""

    def __init__(self, receive: Receive, send: Send) -> None:
        self._receive, self._send = receive, send
        self.status = 0

    async def __call__(self, message: Message) -> None:
        if not self.status:
            if message["type"] == "websocket.close":  # As the router answers an unknown path.
                raise Problem(404, "no such route takes a WebSocket")
            self.status = message.get("status", 101)
        await self._send(message)

    async def fail(self, error: BaseException, scope: Scope) -> None:
        with suppress(OSError, RuntimeError):  # The client has gone, or has had its close.
            async with asyncio.timeout(LAST_WORD):
                if not self.status:
                    await problems.respond(error)(scope, self._receive, self)
                elif not isinstance(error, OSError):
                    problem = problems.describe(error)
                    code = REFUSED if problem["status"] < 500 else FAILED
                    await self._send(close_message(code, problem["detail"]))
