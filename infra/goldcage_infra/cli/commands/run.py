"""`run`: one action, behaving as a Unix command does."""

import math
import os
import stat
import sys
from contextlib import closing, nullcontext, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, BadParameter, Option

from goldcage_core.contract.status import Risk, Status
from goldcage_core.errors import GoldcageError, InvalidAction
from goldcage_infra.cli.commands.common import AsJson, Tenant
from goldcage_infra.signals import exit_on_signals, uninterrupted
from goldcage_infra.terminal import notice, print_json

if TYPE_CHECKING:
    from goldcage import Action, Client, Result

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
        bool, Option("--stdin", "-i", help="Read standard input to its end, and send it.")
    ] = False,
    file: Annotated[
        list[str] | None,
        _many("--file", "-f", metavar="[NAME=]PATH", help="Lay a file in the working directory."),
    ] = None,
    output: Annotated[
        list[str] | None, _many("--output", "-o", metavar="GLOB", help="Bring these files back.")
    ] = None,
    output_dir: Annotated[Path, Option(help="Where they are saved.")] = Path(),
    env: Annotated[
        list[str] | None,
        _many("--env", "-e", metavar="NAME[=VALUE]", help="Set a variable, or pass on yours."),
    ] = None,
    risk: Annotated[Risk | None, Option(case_sensitive=False, help="The least risk.")] = None,
    timeout: Annotated[float | None, Option(help="Seconds that it may run.")] = None,
    memory_mb: Annotated[int | None, Option(help="Its ceiling on memory.")] = None,
    cpus: Annotated[float | None, Option(help="Its ceiling on processors.")] = None,
    disk_mb: Annotated[int | None, Option(help="Its ceiling on scratch space.")] = None,
    max_output: Annotated[int | None, Option(help="Bytes kept of each stream.")] = None,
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
    memory, and 125 if Goldcage could not run it. Ctrl-C cancels it.
    """
    from goldcage_core.config.settings import Settings
    from goldcage_core.contract.action import Action
    from goldcage_core.policy import load_policy
    from goldcage_infra.cli import outputs
    from goldcage_infra.embedded import reach

    exit_on_signals()
    settings = Settings.load()
    options: dict[str, Any] = {
        "risk": risk,
        "timeout": timeout,
        "memory_mb": memory_mb,
        "cpus": cpus,
        "disk_mb": disk_mb,
        "max_output": max_output,
        "env": dict(map(_variable, env or ())),
        "files": _files(file or []),
        "outputs": output,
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
        "stdin": _stdin(interactive),
    }
    action = Action.command(argv, **options)
    # A gateway judges by its own policy.
    decision = None if settings.url else load_policy(settings.policy).decide(action, tenant=tenant)
    if output and not as_json:
        outputs.check_folder(output_dir)

    with reach(settings, [decision.risk]) if decision else nullcontext(settings.url) as url:
        from goldcage import Client

        with Client(url, tenant=tenant) as cage:
            result = _follow(cage, action, live=not as_json)
            if as_json:
                print_json(result.to_json())
            saved = as_json or outputs.save(result.files, output_dir)
    code = _conclude(result, action)
    raise typer.Exit(code if saved else OUR_FAULT)


def _follow(cage: "Client", action: "Action", *, live: bool) -> "Result":
    from goldcage_infra.cli.outputs import relay

    job, wrote = None, set[int]()
    try:
        # Or a signal could fall between the job's acceptance and our learning its id.
        with uninterrupted():
            job = cage.submit(action)
        if live:
            with closing(job.logs(follow=True)) as chunks:
                wrote = relay(chunks)
        result = job.result()
        if min(wrote, default=math.inf) < len(result.attempts) and not action.retries:
            raise GoldcageError(
                f"its worker died and it ran again, ending {result.status}, so standard output "
                f"holds a part twice; `goldcage jobs logs {job.id}` gives the last attempt's"
            )
        return result
    except BaseException:
        if job and not action.key:  # With a key, it may be another caller's too.
            with suppress(GoldcageError):
                job.cancel()
        raise


def _conclude(result: "Result", action: "Action") -> int:
    """Says what the streams did not, and gives the exit code."""
    if result.truncated:
        notice(f"the output was cut to {action.max_output:,} bytes a stream; raise --max-output")
    for name, fault in result.file_errors.items():
        notice(f"output {name}: {fault}")
    if result.status == Status.TIMED_OUT:
        notice(f"timed out after {action.timeout:g} s; --timeout gives it longer")
        return 124
    if result.status == Status.OUT_OF_MEMORY:
        notice(f"ran out of memory at {action.memory_mb} MiB; --memory-mb gives it more")
        return 137
    if result.status in (Status.SUCCEEDED, Status.FAILED) and result.exit_code is not None:
        return result.exit_code
    notice(": ".join(filter(None, [f"job {result.job_id} ended {result.status}", result.error])))
    return OUR_FAULT


def _stdin(asked: bool) -> bytes | None:
    """Reads the action's input.

    A pipe may never close, as under many CI systems and agents, so it is read only if asked.
    """
    from goldcage_core.contract.options import MAX_FILE_BYTES

    if sys.stdin is None:
        return None
    mode = os.fstat(sys.stdin.fileno()).st_mode
    if asked or stat.S_ISREG(mode):
        data = sys.stdin.buffer.read(MAX_FILE_BYTES + 1)
        if len(data) > MAX_FILE_BYTES:
            raise InvalidAction(f"standard input is larger than {MAX_FILE_BYTES >> 20} MiB")
        return data
    if stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode):
        notice("standard input is a pipe, and is not sent; -i sends it")
    return None


def _variable(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals and name not in os.environ:
        raise BadParameter(f"{name} is not set here; write {name}=VALUE", param_hint="--env")
    return name, value if equals else os.environ[name]


def _files(given: list[str]) -> dict[str, Path]:
    """Gathers the input files.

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
