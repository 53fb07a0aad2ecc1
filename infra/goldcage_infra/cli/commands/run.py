"""`run`: one action, behaving as a Unix command does."""

import os
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, BadParameter, Option

from goldcage_core.contract.status import Risk, Status
from goldcage_core.errors import InvalidAction
from goldcage_infra.cli.commands.common import AsJson, Tenant
from goldcage_infra.cli.commands.sandbox_options import Cwd, User
from goldcage_infra.signals import exit_on_signals
from goldcage_infra.terminal import notice, print_json

if TYPE_CHECKING:
    from goldcage import Action, Result

OUR_FAULT = 125
"""The action's exit code is passed on, so our own failures take a code that few programs use."""

app = typer.Typer()


def _many(*flags: str, metavar: str, help: str) -> Any:
    return Option(*flags, metavar=metavar, help=f"{help} Repeatable.")


@app.command(context_settings={"allow_interspersed_args": False})
def run(
    argv: Annotated[
        list[str], Argument(metavar="ARGV", help="The program and its arguments, after `--`.")
    ],
    interactive: Annotated[
        bool,
        Option("--stdin", "-i", help="Wait for standard input, even a terminal or an idle pipe."),
    ] = False,
    file: Annotated[
        list[str] | None,
        _many("--file", "-f", metavar="[NAME=]PATH", help="Lay in a file, or a whole folder."),
    ] = None,
    output: Annotated[
        list[str] | None,
        _many("--output", "-o", metavar="GLOB", help="Bring back these files, or a folder's."),
    ] = None,
    output_folder: Annotated[
        list[str] | None,
        _many("--output-folder", "-O", metavar="PATH", help="Bring it back whole, with its links."),
    ] = None,
    output_dir: Annotated[Path | None, Option(help="Where they are saved, if not here.")] = None,
    env: Annotated[
        list[str] | None,
        _many("--env", "-e", metavar="NAME[=VALUE]", help="Set a variable, or pass on yours."),
    ] = None,
    risk: Annotated[Risk | None, Option(case_sensitive=False, help="The least risk.")] = None,
    timeout: Annotated[float | None, Option(help="Seconds that it may run.")] = None,
    cpu_timeout: Annotated[float | None, Option(help="Seconds of processor time for it.")] = None,
    memory_mb: Annotated[int | None, Option(help="Its ceiling on memory.")] = None,
    cpus: Annotated[float | None, Option(help="Its ceiling on processors.")] = None,
    disk_mb: Annotated[int | None, Option(help="Its ceiling on scratch space.")] = None,
    max_processes: Annotated[int | None, Option(help="Its ceiling on processes.")] = None,
    user: User = None,
    cwd: Cwd = None,
    max_output: Annotated[
        int | None, Option(help="Bytes kept of each stream; by default, the most allowed.")
    ] = None,
    image: Annotated[str | None, Option(help="The root file system.")] = None,
    profile: Annotated[str | None, Option(help="A named grant in the policy.")] = None,
    retries: Annotated[int | None, Option(help="Further attempts, if one fails.")] = None,
    retry_on: Annotated[
        list[str] | None, _many(metavar="STATUS", help="Retry only this ending.")
    ] = None,
    delay: Annotated[float | None, Option(help="Seconds before it may start.")] = None,
    queue_timeout: Annotated[
        float | None, Option(help="Seconds that it may wait for a worker.")
    ] = None,
    key: Annotated[str | None, Option(help="An idempotency key.")] = None,
    keep: Annotated[float | None, Option(help="Seconds that the finished job is kept.")] = None,
    label: Annotated[list[str] | None, _many(metavar="NAME[=VALUE]", help="Tag the job.")] = None,
    webhook: Annotated[
        str | None, Option(metavar="URL", help="Where to announce that it has finished.")
    ] = None,
    tenant: Tenant = "default",
    as_json: AsJson = False,
) -> None:
    """Run one program in a sandbox.

    Exits with the program's own code, or with 124 if it timed out, 137 if it ran out of
    memory, and 125 if Goldcage could not run it or bring back all of its output.
    Ctrl-C cancels it.
    """
    from goldcage_core.config.settings import Settings
    from goldcage_core.contract.action import Action
    from goldcage_core.policy import load_policy
    from goldcage_infra.cli import outputs, private_fleet
    from goldcage_infra.cli.running import follow
    from goldcage_infra.cli.standard_input import StandardInput
    from goldcage_infra.embedded import reach

    exit_on_signals()
    if as_json and output_dir:
        raise BadParameter("--json holds the files, and saves none", param_hint="--output-dir")
    settings = Settings.load()
    options: dict[str, Any] = {
        "risk": risk,
        "timeout": timeout,
        "memory_mb": memory_mb,
        "cpus": cpus,
        "disk_mb": disk_mb,
        "cpu_timeout": cpu_timeout,
        "max_processes": max_processes,
        "user": user,
        "cwd": cwd,
        "max_output": max_output,
        "env": dict(map(_variable, env or ())),
        "files": _files(file or []),
        "outputs": output,
        "output_folders": output_folder,
        "image": image,
        "profile": profile,
        "retries": retries,
        "retry_on": retry_on,
        "delay": delay,
        "queue_timeout": queue_timeout,
        "key": key,
        "keep": keep,
        "webhook": webhook,
        "labels": dict(each.partition("=")[::2] for each in label or ()),
    }
    stdin = StandardInput(interactive)
    action = Action.command(argv, **options, stdin=stdin.data)
    if (fault := private_fleet.unhonoured(action)) and private_fleet.needed(settings):
        raise InvalidAction(f"--{fault}")
    # A gateway judges by its own policy.
    decision = None if settings.url else load_policy(settings.policy).decide(action, tenant=tenant)
    folder = output_dir or Path()
    if (output or output_folder) and not as_json:
        outputs.check_folder(folder)

    with reach(settings, [decision.risk]) if decision else nullcontext(settings.url) as url:
        from goldcage import Client
        from goldcage.cli_api import submit_for_most_output

        with Client(url, tenant=tenant) as cage:
            start = partial(submit_for_most_output, cage, action)
            result = follow(start, action, live=not as_json)
            if as_json:
                print_json(result.to_json())
            whole = as_json or outputs.save(result.files, folder, action.output_folders)
    whole &= outputs.tell_what_is_missing(result)
    if stdin.came_late():
        notice("input arrived after the program began, and it was not given it; -i waits for it")
        whole = False
    raise typer.Exit(_exit_code(result, action) or (0 if whole else OUR_FAULT))


def _exit_code(result: "Result", action: "Action") -> int:
    """Gives the exit code for how the job ended, and says what its streams did not."""
    if result.status == Status.TIMED_OUT:
        limit = (
            ("cpu_timeout", "s of processor time") if result.limit == "cpu" else ("timeout", "s")
        )
        notice(f"timed out after {_limit(result, action, *limit)}")
        return 124
    if result.status == Status.OUT_OF_MEMORY:
        notice(f"ran out of memory at {_limit(result, action, 'memory_mb', 'MiB')}")
        return 137
    if result.status in (Status.SUCCEEDED, Status.FAILED) and result.exit_code is not None:
        return result.exit_code
    notice(": ".join(filter(None, [f"job {result.job_id} ended {result.status}", result.error])))
    return OUR_FAULT


def _limit(result: "Result", action: "Action", name: str, unit: str) -> str:
    if name in result.lowered_limits:
        return f"{result.lowered_limits[name]:.10g} {unit}, which is its profile's ceiling"
    return f"{getattr(action, name):.10g} {unit}; --{name.replace('_', '-')} gives it more"


def _variable(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals and name not in os.environ:
        raise BadParameter(f"{name} is not set here; write {name}=VALUE", param_hint="--env")
    return name, value if equals else os.environ[name]


def _files(given: list[str]) -> dict[str, Path]:
    """Gathers the input files and folders.

    A relative path keeps its place in the sandbox. Any other goes by its last part.
    """
    files: dict[str, Path] = {}
    for text in given:
        name, equals, source = text.partition("=")
        path = Path(source)
        if not equals or os.path.exists(text):
            path = Path(text)
            name = path.name if path.is_absolute() or ".." in path.parts else text
        if files.setdefault(name, path) != path:
            raise BadParameter(f"two files are named {name}; use NAME=PATH", param_hint="--file")
    return files
