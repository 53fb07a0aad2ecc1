"""`mcp`: a sandbox for a model, over standard input and output."""

import importlib.util
from contextlib import AbstractContextManager, nullcontext
from typing import Annotated

import typer
from typer import Option

from goldcage_core.contract.status import Risk
from goldcage_core.errors import HostError
from goldcage_infra.cli.commands.common import Tenant
from goldcage_infra.cli.commands.sandbox_options import Cwd, User
from goldcage_infra.signals import exit_on_signals

app = typer.Typer()


@app.command()
def mcp(
    risk: Annotated[Risk | None, Option(case_sensitive=False, help="The least risk.")] = None,
    image: Annotated[str | None, Option(help="The root file system.")] = None,
    profile: Annotated[str | None, Option(help="A named grant in the policy.")] = None,
    timeout: Annotated[float | None, Option(help="Seconds that a command may run.")] = None,
    memory_mb: Annotated[int | None, Option(help="The sandbox's ceiling on memory.")] = None,
    cpus: Annotated[float | None, Option(help="Its ceiling on processors.")] = None,
    disk_mb: Annotated[int | None, Option(help="Its ceiling on scratch space.")] = None,
    user: User = None,
    cwd: Cwd = None,
    tenant: Tenant = "default",
) -> None:
    """Serve sandboxes to an MCP client, over standard input and output.

    A call may name another user, as far as the policy allows, or another working directory. The
    model can change no other option. A sandbox lasts until it is closed, or has been left idle.
    """
    if not importlib.util.find_spec("mcp"):
        raise HostError("`goldcage mcp` needs the `mcp` extra; install Goldcage with [mcp]")
    import asyncio

    from goldcage import AsyncClient
    from goldcage_core.config.discovery import find_gateway
    from goldcage_core.config.settings import Settings
    from goldcage_core.policy import load_policy
    from goldcage_core.telemetry import logs
    from goldcage_infra.embedded import reach
    from goldcage_servers.mcp.settings import McpSettings
    from goldcage_servers.mcp.stdio import serve

    exit_on_signals()
    logs.configure()
    settings = Settings.load()
    fixed = McpSettings.load(
        risk=risk,
        image=image,
        profile=profile,
        timeout=timeout,
        memory_mb=memory_mb,
        cpus=cpus,
        disk_mb=disk_mb,
        user=user,
        cwd=cwd,
    )
    fleet: AbstractContextManager[str | None] = nullcontext()
    if not find_gateway(settings):  # A gateway has a policy of its own.
        fleet = reach(settings, [fixed.risk_under(load_policy(settings.policy), tenant)])
    with fleet as url:
        asyncio.run(serve(AsyncClient(url, tenant=tenant), fixed))
