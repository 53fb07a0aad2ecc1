"""`serve`: the HTTP API and the console."""

import importlib.util
from typing import Annotated

import typer
from typer import Option

from goldcage_core.errors import HostError

app = typer.Typer()


@app.command()
def serve(
    host: Annotated[
        str | None, Option(metavar="ADDRESS", help="Listen here, not on 127.0.0.1.")
    ] = None,
    port: Annotated[int | None, Option(help="Listen on this port, not 8700; 0 is any.")] = None,
    fd: Annotated[int | None, Option(hidden=True, help="An inherited, listening socket.")] = None,
) -> None:
    """Serve the HTTP API and the console, until stopped."""
    if not all(importlib.util.find_spec(name) for name in ("fastapi", "uvicorn", "httptools")):
        raise HostError("the gateway needs the `gateway` extra; install Goldcage with [gateway]")
    from goldcage_core.config.settings import Settings
    from goldcage_core.telemetry import logs
    from goldcage_servers import server
    from goldcage_servers.gateway.settings import GatewaySettings

    logs.configure()
    server.serve(Settings.load(), GatewaySettings.load(host=host, port=port), fd)
