"""The `goldcage` command. Each command imports what it needs when it runs, to start fast."""

import atexit
import gc
import os
import signal
import sys
import warnings
from typing import Annotated, Any, NoReturn

import typer
from typer.core import TyperGroup

from goldcage_core.errors import GoldcageError
from goldcage_infra.cli.commands import (
    audit,
    batch,
    drill,
    fleet,
    image,
    jobs,
    keys,
    mcp,
    policy,
    prepare,
    queues,
    run,
    serve,
    sessions,
    shell,
    snapshots,
    storage,
    usage,
    webhooks,
)
from goldcage_infra.cli.exit_codes import OUR_FAULT
from goldcage_infra.terminal import notice


class _Commands(TyperGroup):
    def invoke(self, ctx: Any) -> Any:
        """Ends as SIGPIPE would if the reader has gone. Typer's own way exits with 1."""
        try:
            try:
                return super().invoke(ctx)
            finally:
                print(end="", flush=True)
        except OSError as error:
            # Or the interpreter would try to flush again as it exits, and complain.
            os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
            if isinstance(error, BrokenPipeError):
                raise typer.Exit(128 + signal.SIGPIPE) from None
            raise


app = typer.Typer(
    cls=_Commands,
    help="Run what AI agents ask to run, in sandboxes.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for commands in (prepare, run, shell, batch, fleet, serve, drill):
    app.add_typer(commands.app)
app.add_typer(mcp.app)
app.add_typer(image.app, name="image")
app.add_typer(jobs.app, name="jobs")
app.add_typer(sessions.app, name="sessions")
app.add_typer(snapshots.app, name="snapshots")
app.add_typer(queues.app, name="queues")
app.add_typer(storage.app, name="storage")
app.command()(usage.usage)
app.add_typer(batch.batches, name="batches")
app.add_typer(keys.app, name="keys")
app.add_typer(webhooks.app, name="webhooks")
app.add_typer(policy.app, name="policy")
app.add_typer(audit.app, name="audit")


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"goldcage {version('goldcage')}")
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Print the version."),
    ] = False,
) -> None:
    pass


def main() -> NoReturn:
    # Loading modules makes many objects and no garbage: collect seldom, and not at exit.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    running = sys.argv[1:2] in (["run"], ["shell"])
    warnings.showwarning = lambda message, *_, **__: notice(message)
    try:
        code = app(prog_name="goldcage", standalone_mode=False)
    except typer.TyperException as error:
        message = error.format_message()
        if message.startswith("Usage:"):
            print(message, file=sys.stderr)
        else:
            notice(f"{message.replace('Value error, ', '')} (see --help)")
        code = OUR_FAULT if running else error.exit_code
    except KeyboardInterrupt:
        code = 128 + signal.SIGINT
    except (GoldcageError, OSError) as error:
        notice(error)
        code = OUR_FAULT if running else 1
    sys.exit(code)
