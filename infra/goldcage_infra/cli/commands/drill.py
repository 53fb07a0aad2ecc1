"""`goldcage drill`."""

from typing import Annotated, Any

import typer
from typer import Option

from goldcage_core.contract.status import Risk
from goldcage_core.errors import HostError
from goldcage_infra.cli.commands.common import AsJson
from goldcage_infra.host import need_root, need_worker_extra
from goldcage_infra.signals import exit_on_signals
from goldcage_infra.terminal import one_line, print_json

app = typer.Typer()


@app.command()
def drill(
    risk: Annotated[Risk | None, Option(case_sensitive=False, help="Drill only this risk.")] = None,
    runtime: Annotated[str | None, Option(metavar="NAME", help="Drill only this runtime.")] = None,
    as_json: AsJson = False,
) -> None:
    """Try what an injected agent would, on this host's sandboxes.

    Plants canaries of its own, and aims at nothing else. Exits with 1 if a drill fails, or if
    no runtime could be drilled.
    """
    need_worker_extra("drilling")
    need_root("drilling")
    from goldcage_core.config.settings import Settings
    from goldcage_infra.drill import runner
    from goldcage_workers.runtimes.registry import drivers_asked

    def say(line: str) -> None:
        if not as_json:
            print(one_line(line), flush=True)

    settings, found = Settings.load(), []
    exit_on_signals()
    for driver in drivers_asked(risk, runtime and runtime.lower()):
        report: dict[str, Any] = {"runtime": driver, "problem": None, "drills": []}
        found.append(report)
        try:
            for each in runner.drill(settings, driver):
                entry = {"name": each.drill, "held": not each.failure, "failure": each.failure}
                report["drills"].append(entry)
                word, why = ("FAILED", f": {each.failure}") if each.failure else ("held", "")
                say(f"{driver:13}  {word:7}  {each.drill}{why}")
        except HostError as error:
            report["problem"] = str(error)
            say(f"{driver:13}  {'absent':7}  {error}")

    held = [each["held"] for report in found for each in report["drills"]]
    ok = bool(held) and all(held)
    say(f"{sum(held)} held, {len(held) - sum(held)} failed")
    if as_json:
        print_json({"ok": ok, "runtimes": found})
    raise typer.Exit(not ok)
