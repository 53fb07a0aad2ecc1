"""Stands for the MCP endpoint, which is loaded when first asked for: its SDK is slow to import."""

import asyncio
import importlib
import importlib.util
from contextlib import suppress
from contextvars import Context

from starlette.types import ASGIApp, Receive, Scope, Send

from goldcage_servers.gateway.problems import Problem
from goldcage_servers.gateway.state import Gateway
from goldcage_servers.mcp.settings import McpSettings


class Mcp:
    """The ASGI app at /mcp, which loads the real one when it is first asked for."""

    def __init__(self, gateway: Gateway) -> None:
        McpSettings.load()  # A wrong setting stops the gateway now, not an agent later.
        self._gateway = gateway
        self._running: asyncio.Task[None] | None = None
        self._endpoint: asyncio.Future[ASGIApp] | None = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if not self._endpoint:
            if not importlib.util.find_spec("mcp"):
                raise Problem(404, "MCP needs the `mcp` extra; install Goldcage with [mcp]")
            self._endpoint = asyncio.get_running_loop().create_future()
            # In a fresh context, or every later call would be in this request's trace.
            self._running = asyncio.create_task(self._run(self._endpoint), context=Context())
        await (await asyncio.shield(self._endpoint))(scope, receive, send)

    async def close(self) -> None:
        if self._running:
            self._running.cancel()
            with suppress(asyncio.CancelledError):
                await self._running

    async def _run(self, endpoint: asyncio.Future[ASGIApp]) -> None:
        try:
            http = await asyncio.to_thread(importlib.import_module, "goldcage_servers.mcp.http")
            async with http.mount(self._gateway) as app:
                endpoint.set_result(app)
                await asyncio.Event().wait()
        except Exception as error:
            self._endpoint = None  # The next request starts it again.
            if not endpoint.done():
                endpoint.set_exception(error)
