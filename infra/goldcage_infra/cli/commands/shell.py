"""`shell`: a terminal in a new session, or in a running one."""

import os
from contextlib import ExitStack
from typing import Annotated, Any

import typer
from typer import Argument, BadParameter
from typer.core import TyperCommand

from goldcage_infra.cli.commands import sandbox_options as flags
from goldcage_infra.cli.commands.common import Tenant
from goldcage_infra.cli.exit_codes import OUR_FAULT, exit_code
from goldcage_infra.signals import exit_on_signals

SHELL = ("sh", "-c", "command -v bash >/dev/null && exec bash; exec sh")

app = typer.Typer()


class _ThenACommand(TyperCommand):
    """Keeps what follows `--` apart, or its first word would be taken for the session."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        end = args.index("--") if "--" in args else len(args)
        ctx.meta["argv"] = args[end + 1 :]
        return super().parse_args(ctx, args[:end])

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return [*super().collect_usage_pieces(ctx), "[-- COMMAND...]"]


@app.command(cls=_ThenACommand)
def shell(
    context: typer.Context,
    session_id: Annotated[
        str | None, Argument(metavar="[SESSION]", help="A running one, in place of a new one.")
    ] = None,
    no_stdin: flags.NoStdin = False,
    file: flags.InputFiles = None,
    env: flags.Variables = None,
    user: flags.User = None,
    cwd: flags.Cwd = None,
    timeout: flags.Timeout = None,
    risk: flags.LeastRisk = None,
    image: flags.Image = None,
    snapshot: flags.Snapshot = None,
    profile: flags.Profile = None,
    memory_mb: flags.MemoryMb = None,
    cpus: flags.Cpus = None,
    disk_mb: flags.DiskMb = None,
    max_processes: flags.MaxProcesses = None,
    queue_timeout: flags.QueueTimeout = None,
    label: flags.Labels = None,
    tenant: Tenant = "default",
) -> None:
    """Open a terminal in a sandbox, with bash, sh or the command after `--`.

    A new session is closed afterwards. Enter, `~` and `.` leave, even if the link hangs.
    The exit codes are those of `run`.
    """
    from goldcage import Action, Client, Session
    from goldcage_core.config.settings import Settings
    from goldcage_core.contract.ids import is_id
    from goldcage_infra.cli.destination import destination
    from goldcage_infra.cli.running import as_process
    from goldcage_infra.cli.short_session import in_its_session, short_session
    from goldcage_infra.cli.standard_input import StandardInput

    exit_on_signals()
    if session_id is not None and not is_id(session_id):
        raise BadParameter("that is no session's id; a command goes after --", param_hint="SESSION")
    options: dict[str, Any] = {
        "files": flags.input_files(file),
        "env": flags.variables(env),
        "user": user,
        "cwd": cwd,
        "timeout": timeout,
        "risk": risk,
        "image": image,
        "snapshot": snapshot,
        "profile": profile,
        "memory_mb": memory_mb,
        "cpus": cpus,
        "disk_mb": disk_mb,
        "max_processes": max_processes,
        "queue_timeout": queue_timeout,
        "labels": flags.labels(label),
    }
    action = Action.command(context.meta["argv"] or SHELL, **options)
    stdin = StandardInput(taken=False) if no_stdin else StandardInput.of_any_kind()
    with ExitStack() as stack:
        session: Session | None
        if session_id:
            session = stack.enter_context(Client(tenant=tenant)).attach(session_id)
        else:
            to = stack.enter_context(destination(Settings.load(), action, tenant))
            session = stack.enter_context(short_session(to, action, None))
            action = in_its_session(action)
        assert session
        # A terminal would add carriage returns to what goes into a file or a pipe.
        tty = stdin.typed and os.isatty(1)
        result, whole = as_process(session, action, stdin, tty=tty, cancel=bool(session_id))
    raise typer.Exit(exit_code(result, action) or (0 if whole else OUR_FAULT))
