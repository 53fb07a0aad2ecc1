"""Puts the gateway together."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from importlib.metadata import version

from fastapi import Depends, FastAPI
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from goldcage_core.config.settings import Settings
from goldcage_servers import console
from goldcage_servers.e2b import fronts as e2b
from goldcage_servers.gateway import openapi, problems
from goldcage_servers.gateway.auth_middleware import AuthMiddleware
from goldcage_servers.gateway.callers import Callers
from goldcage_servers.gateway.fronts import Front
from goldcage_servers.gateway.queries import nothing_ignored
from goldcage_servers.gateway.routes import (
    access,
    addresses,
    batches,
    files,
    images,
    jobs,
    logs,
    processes,
    session_files,
    session_interpreters,
    session_paths,
    sessions,
    snapshots,
    streams,
    usage,
)
from goldcage_servers.gateway.settings import GatewaySettings
from goldcage_servers.gateway.state import Gateway
from goldcage_servers.mcp.endpoint import Mcp
from goldcage_servers.previews.middleware import PreviewMiddleware
from goldcage_servers.sandbox_fusion.front import SandboxFusion

ROUTERS = [
    each.router
    for each in (
        jobs,
        logs,
        files,
        batches,
        sessions,
        session_files,
        session_interpreters,
        session_paths,
        processes,
        streams,
        addresses,
        images,
        snapshots,
        usage,
        access,
        console,
    )
]
PUBLIC = frozenset({"/openapi.json", *access.PUBLIC, *console.PUBLIC})


def create_app(settings: Settings, options: GatewaySettings | None = None) -> FastAPI:
    """Makes the ASGI app: the HTTP API, the console, the MCP endpoint and sessions' addresses."""
    gateway = Gateway(settings, options or GatewaySettings.load())
    callers, mcp = Callers(gateway), Mcp(gateway)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        async with AsyncExitStack() as stack:
            stack.callback(gateway.close)
            stack.callback(asyncio.create_task(callers.watch()).cancel)
            stack.push_async_callback(mcp.close)
            yield

    app = FastAPI(
        title="Goldcage",
        version=version("goldcage"),
        lifespan=lifespan,
        dependencies=[Depends(nothing_ignored)],
        docs_url=None,  # These pages load scripts from elsewhere.
        redoc_url=None,
        redirect_slashes=False,
        strict_content_type=False,  # Cross-site writes are refused, whatever their type.
        # FastAPI's own would record paths and exceptions' messages.
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
        exception_handlers=dict.fromkeys((HTTPException, RequestValidationError), problems.handle),
        generate_unique_id_function=lambda route: route.name,
    )
    app.state.gateway = gateway
    fronts: list[Front] = [*e2b.fronts(gateway), SandboxFusion(gateway)]
    app.add_middleware(
        AuthMiddleware, gateway=gateway, callers=callers, public=PUBLIC, fronts=fronts
    )
    app.add_middleware(PreviewMiddleware, gateway=gateway)  # The last added is the first to run.
    for router in ROUTERS:
        app.include_router(router)
    app.add_route("/mcp", mcp, include_in_schema=False)  # type: ignore[arg-type]
    app.openapi = partial(openapi.describe, app, PUBLIC)  # type: ignore[method-assign]
    return app
