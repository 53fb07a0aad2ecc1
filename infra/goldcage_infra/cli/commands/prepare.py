"""`setup` and `doctor`: making this host ready, and saying whether it is."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from goldcage_core.contract.status import Risk
from goldcage_infra.cli.commands.common import AsJson
from goldcage_infra.host import need_root
from goldcage_infra.signals import exit_on_signals
from goldcage_infra.terminal import duration, print_json, print_table

app = typer.Typer()


@app.command()
def setup(
    risk: Annotated[
        Risk, Option(case_sensitive=False, help="`high` also installs Firecracker.")
    ] = Risk.MEDIUM,
    refresh: Annotated[
        bool, Option("--refresh", help="Look for a newer runsc and rebuild the base image.")
    ] = False,
    firecracker_from: Annotated[
        str | None, Option(help="A folder, .tgz or address to take Firecracker from.")
    ] = None,
    firecracker_sha256: Annotated[str | None, Option(help="The hash of that .tgz.")] = None,
    kernel: Annotated[Path | None, Option(help="A guest kernel of your own.")] = None,
) -> None:
    """Install what sandboxes need, and build the base image."""
    if risk != Risk.HIGH and (firecracker_from or firecracker_sha256 or kernel):
        raise typer.BadParameter("the Firecracker options need --risk high")
    need_root("setup")
    from goldcage_core.config.settings import Settings
    from goldcage_infra import setup

    settings = Settings.load()
    with setup.alone(settings.home):
        setup.prepare(settings.home, risk, refresh=refresh)
        if risk == Risk.HIGH:
            from goldcage_infra.setup import firecracker

            setup.install_missing(firecracker.PACKAGES)
            with setup.step("Installing Firecracker") as say:
                firecracker.install(
                    settings,
                    source=firecracker_from,
                    sha256=firecracker_sha256,
                    kernel=kernel,
                    say=say,
                )
    print("This host is set up. `goldcage doctor` tries it out.")


@app.command()
def doctor(
    risk: Annotated[Risk | None, Option(case_sensitive=False, help="Try only this risk.")] = None,
    runtime: Annotated[str | None, Option(metavar="NAME", help="Try only this runtime.")] = None,
    as_json: AsJson = False,
) -> None:
    """Say which risks this host can serve.

    Runs an action at each risk, and says how to mend those that fail. Exits with 1 if the
    default risk, or the one asked about, cannot be served, or if Redis cannot be used.
    """
    from dataclasses import asdict

    from goldcage_core.config.settings import Settings
    from goldcage_core.policy import load_policy
    from goldcage_infra.setup.doctor import try_redis, try_runtimes

    settings = Settings.load()
    usual = load_policy(settings.policy).default_risk
    exit_on_signals()
    risks = try_runtimes(settings, risk, runtime and runtime.lower())
    redis = try_redis(settings)
    ok = redis.ok and any(each.ok for each in risks if risk or runtime or each.risk == usual)
    if as_json:
        print_json({"ok": ok, "risks": list(map(asdict, risks)), "redis": asdict(redis)})
        raise typer.Exit(not ok)

    rows: list[tuple[str, str, object]] = []
    for each in risks:
        said = each.problem or f"ran an action in {duration(each.seconds or 0)}"
        rows.append((each.risk, "ok" if each.ok else "no", f"{each.runtime}: {said}"))
        rows += [(each.risk, "advice", advice) for advice in each.advice]
    if redis.address or redis.problem:
        reached = f"{redis.address}, workers ready: {redis.workers}"
        rows.append(("redis", "ok" if redis.ok else "no", redis.problem or reached))
        rows += [("redis", "advice", advice) for advice in redis.advice]
    else:
        rows.append(("redis", "none", "no fleet is configured; `goldcage dev` starts one here"))
    print_table((), rows)
    raise typer.Exit(not ok)
