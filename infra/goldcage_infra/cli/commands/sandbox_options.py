"""The flags that describe a sandbox, and say as whom and where a command works in it."""

import os
from pathlib import Path
from typing import Annotated, Any

from typer import BadParameter, Option

from goldcage_core.contract.status import Risk


def many(*flags: str, metavar: str, help: str) -> Any:
    return Option(*flags, metavar=metavar, help=f"{help} Repeatable.")


User = Annotated[str | None, Option(metavar="NAME", help="`root`, or another user of the image.")]
Cwd = Annotated[str | None, Option(metavar="PATH", help="The working directory in the sandbox.")]
LeastRisk = Annotated[Risk | None, Option(case_sensitive=False, help="The least risk.")]
MemoryMb = Annotated[int | None, Option(help="Its ceiling on memory.")]
Cpus = Annotated[float | None, Option(help="Its ceiling on processors.")]
DiskMb = Annotated[int | None, Option(help="Its ceiling on scratch space.")]
MaxProcesses = Annotated[int | None, Option(help="Its ceiling on processes.")]
Image = Annotated[str | None, Option(help="The root file system.")]
Snapshot = Annotated[str | None, Option(metavar="ID|NAME", help="Start from this snapshot.")]
Profile = Annotated[str | None, Option(help="A named grant in the policy.")]
Timeout = Annotated[float | None, Option(help="Seconds that it may run.")]
QueueTimeout = Annotated[float | None, Option(help="Seconds that it may wait for a worker.")]
NoStdin = Annotated[bool, Option("--no-stdin", "-n", help="Leave standard input alone.")]
Labels = Annotated[list[str] | None, many(metavar="NAME[=VALUE]", help="Tag the job.")]
InputFiles = Annotated[
    list[str] | None,
    many("--file", "-f", metavar="[NAME=]PATH", help="Lay in a file, or a whole folder."),
]
Variables = Annotated[
    list[str] | None,
    many("--env", "-e", metavar="NAME[=VALUE]", help="Set a variable, or pass on yours."),
]


def labels(given: list[str] | None) -> dict[str, str]:
    return dict(each.partition("=")[::2] for each in given or ())


def variables(given: list[str] | None) -> dict[str, str]:
    return dict(map(_variable, given or ()))


def _variable(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals and name not in os.environ:
        raise BadParameter(f"{name} is not set here; write {name}=VALUE", param_hint="--env")
    return name, value if equals else os.environ[name]


def input_files(given: list[str] | None) -> dict[str, Path]:
    """Gathers the input files and folders.

    A relative path keeps its place in the sandbox. Any other goes by its last part.
    """
    files: dict[str, Path] = {}
    for text in given or ():
        name, equals, source = text.partition("=")
        path = Path(source)
        if not equals or os.path.exists(text):
            path = Path(text)
            name = path.name if path.is_absolute() or ".." in path.parts else text
        if files.setdefault(name, path) != path:
            raise BadParameter(f"two files are named {name}; use NAME=PATH", param_hint="--file")
    return files
