"""`worker`, `control` and `dev`: the processes that make up a fleet."""

from contextlib import suppress
from typing import Annotated

import typer
from typer import Option

from goldcage_core.contract.status import Risk
from goldcage_infra.host import need_root, need_worker_extra
from goldcage_infra.signals import exit_on_signals

app = typer.Typer()

Port = Annotated[int | None, Option(help="Serve health checks and metrics on this port.")]


@app.command()
def worker(
    risk: Annotated[Risk | None, Option(case_sensitive=False, help="The queue to serve.")] = None,
    runtime: Annotated[
        str | None, Option(metavar="NAME", help="Use this runtime, not the risk's usual ones.")
    ] = None,
    slots: Annotated[int | None, Option(help="Actions to run at once.")] = None,
    processes: Annotated[
        int | None, Option(help="Processes that share the slots; one for every four cores.")
    ] = None,
    grace: Annotated[
        float | None, Option(help="Seconds that running jobs get to finish after SIGTERM.")
    ] = None,
    port: Port = None,
) -> None:
    """Run one risk's jobs in sandboxes, until stopped."""
    need_worker_extra("a worker")
    need_root("a worker")
    from goldcage_core.config.settings import Settings
    from goldcage_core.telemetry import logs
    from goldcage_workers.process.parent import serve
    from goldcage_workers.settings import WorkerSettings

    logs.configure()
    options = WorkerSettings.load(
        risk=risk, runtime=runtime, slots=slots, processes=processes, grace=grace, port=port
    )
    serve(Settings.load(), options)


@app.command()
def control(port: Port = None) -> None:
    """Recover dead workers' jobs, send webhooks and publish metrics."""
    need_worker_extra("control")
    from goldcage_core.config.settings import Settings
    from goldcage_core.telemetry import logs
    from goldcage_infra.control.service import ControlSettings, serve

    logs.configure()
    serve(Settings.load(), ControlSettings.load(port=port))


@app.command()
def dev(
    port: Annotated[
        int | None, Option(help="The gateway's port on 127.0.0.1, not 8700; 0 is any.")
    ] = None,
) -> None:
    """Run a whole fleet on this host, until stopped."""
    need_worker_extra("the embedded fleet")
    need_root("the embedded fleet")
    from goldcage_core.config.settings import Settings
    from goldcage_core.telemetry import logs
    from goldcage_infra.embedded.dev import serve
    from goldcage_servers.gateway.settings import GatewaySettings

    logs.configure()
    exit_on_signals()
    # Being told to stop is this command's ordinary end.
    with suppress(SystemExit):
        serve(Settings.load(), GatewaySettings.load(port=port))
