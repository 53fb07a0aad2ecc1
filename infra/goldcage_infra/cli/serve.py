"""`serve`: the HTTP API and the console."""

import importlib.util
from typing import Annotated

import typer
from typer import Option

from goldcage._errors import HostError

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
    from goldcage import _logs
    from goldcage._gateway import server
    from goldcage._gateway.settings import GatewaySettings
    from goldcage._settings import Settings

    _logs.configure()
    server.serve(Settings.load(), GatewaySettings.load(host=host, port=port), fd)
