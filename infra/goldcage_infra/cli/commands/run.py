"""`run`: one action, behaving as a Unix command does."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, BadParameter, Option

from goldcage_core.errors import InvalidAction
from goldcage_infra.cli.commands import sandbox_options as flags
from goldcage_infra.cli.commands.common import AsJson, Tenant
from goldcage_infra.cli.commands.sandbox_options import many
from goldcage_infra.cli.exit_codes import OUR_FAULT, exit_code
from goldcage_infra.signals import exit_on_signals
from goldcage_infra.terminal import notice, print_json

app = typer.Typer()


@app.command(context_settings={"allow_interspersed_args": False})
def run(
    argv: Annotated[
        list[str], Argument(metavar="ARGV", help="The program and its arguments, after `--`.")
    ],
    tty: Annotated[bool, Option("--tty", "-t", help="Give the program a terminal.")] = False,
    interactive: Annotated[
        bool,
        Option("--stdin", "-i", help="Read standard input of any kind to its end, and then start."),
    ] = False,
    stream: Annotated[
        bool, Option("--stream", help="Send standard input of any kind as it comes.")
    ] = False,
    no_stdin: flags.NoStdin = False,
    file: flags.InputFiles = None,
    output: Annotated[
        list[str] | None,
        many("--output", "-o", metavar="GLOB", help="Bring back these files, or a folder's."),
    ] = None,
    output_folder: Annotated[
        list[str] | None,
        many("--output-folder", "-O", metavar="PATH", help="Bring it back whole, with its links."),
    ] = None,
    output_dir: Annotated[Path | None, Option(help="Where they are saved, if not here.")] = None,
    env: flags.Variables = None,
    risk: flags.LeastRisk = None,
    timeout: flags.Timeout = None,
    cpu_timeout: Annotated[float | None, Option(help="Seconds of processor time for it.")] = None,
    memory_mb: flags.MemoryMb = None,
    cpus: flags.Cpus = None,
    disk_mb: flags.DiskMb = None,
    max_processes: flags.MaxProcesses = None,
    user: flags.User = None,
    cwd: flags.Cwd = None,
    max_output: Annotated[
        int | None, Option(help="Bytes kept of each stream; by default, the most allowed.")
    ] = None,
    image: flags.Image = None,
    snapshot: flags.Snapshot = None,
    profile: flags.Profile = None,
    retries: Annotated[int | None, Option(help="Further attempts, if one fails.")] = None,
    retry_on: Annotated[
        list[str] | None, many(metavar="STATUS", help="Retry only this ending.")
    ] = None,
    delay: Annotated[float | None, Option(help="Seconds before it may start.")] = None,
    queue_timeout: flags.QueueTimeout = None,
    key: Annotated[str | None, Option(help="An idempotency key.")] = None,
    keep: Annotated[float | None, Option(help="Seconds that the finished job is kept.")] = None,
    label: flags.Labels = None,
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
    from goldcage_infra.cli import outputs, private_fleet
    from goldcage_infra.cli.destination import destination
    from goldcage_infra.cli.launch import Launch
    from goldcage_infra.cli.standard_input import StandardInput

    exit_on_signals()
    if as_json and output_dir:
        raise BadParameter("--json holds the files, and saves none", param_hint="--output-dir")
    if no_stdin and (interactive or stream):
        raise BadParameter("-i and --stream send standard input; leave them out", param_hint="-n")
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
        "env": flags.variables(env),
        "files": flags.input_files(file),
        "outputs": output,
        "output_folders": output_folder,
        "image": image,
        "snapshot": snapshot,
        "profile": profile,
        "retries": retries,
        "retry_on": retry_on,
        "delay": delay,
        "queue_timeout": queue_timeout,
        "key": key,
        "keep": keep,
        "webhook": webhook,
        "labels": flags.labels(label),
    }
    action = Action.command(argv, **options)
    if (fault := private_fleet.unhonoured(action)) and private_fleet.needed(settings):
        raise InvalidAction(f"--{fault}")
    folder = output_dir or Path()
    if (output or output_folder) and not as_json:
        outputs.check_folder(folder)
    if no_stdin:
        stdin = StandardInput(taken=False)
    elif interactive or stream:
        stdin = StandardInput.of_any_kind()
    else:
        stdin = StandardInput.if_meant_for_us(tty=tty)
    launch = Launch(action, stdin, tty=tty, stream=stream, wait=interactive, live=not as_json)
    launch.prepare()

    with destination(settings, action, tenant) as to:
        result, whole = launch.run(to)
        if as_json:
            print_json(result.to_json())
        whole &= as_json or outputs.save(result.files, folder, action.output_folders)
    whole &= outputs.tell_of_missing_files(result)
    if stdin.came_late():
        notice("input arrived after the program began, and it was not given it; -i waits for it")
        whole = False
    code = exit_code(result, action)
    if result.limit == "wall" and stdin.sending and not stdin.ended and not tty:
        notice("its input had not ended; with -i, the time counts only from that end")
    raise typer.Exit(code or (0 if whole else OUR_FAULT))
