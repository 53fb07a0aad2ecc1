"""Shows long steps as they go, and runs the programs that they are made of."""

import os
import re
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress

from rich.console import Console
from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn
from rich.table import Column

from goldcage_core.errors import HostError
from goldcage_infra.terminal import duration, one_line

Say = Callable[[str], None]

_ACTIVITY = re.compile(r"^(?:I: |Get:\d+ \S+ |(?=Unpacking|Setting up))(.*)$", re.MULTILINE)


@contextmanager
def step(title: str) -> Iterator[Say]:
    """Shows `title` while the block runs, and beside it the last thing said."""
    console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)
    display = Progress(
        SpinnerColumn(),
        TextColumn(title, markup=False),
        TimeElapsedColumn(),
        TextColumn(
            "{task.description}",
            style="dim",
            markup=False,
            table_column=Column(no_wrap=True, ratio=1),
        ),
        console=console,
        expand=True,
        transient=True,
        disable=not console.is_interactive,
    )
    task = display.add_task("")
    began = time.monotonic()
    if not console.is_interactive:
        console.print(f"{title}...")
    with display:
        yield lambda text: display.update(task, description=one_line(text))
    console.print(f"{title}: done in {duration(time.monotonic() - began)}")


def run(argv: Sequence[str], say: Say, failure: str) -> None:
    """Runs a program, telling `say` what it is doing. If it fails, raises `failure` and why.

    Ctrl-C reaches the program too, which is given time to stop tidily.
    """
    environment = os.environ | {"DEBIAN_FRONTEND": "noninteractive", "LC_ALL": "C.UTF-8"}
    # A file, not a pipe: dpkg must not die of SIGPIPE halfway if we are killed.
    with tempfile.TemporaryFile() as log:

        def tail() -> str:
            start = max(0, os.fstat(log.fileno()).st_size - 8192)
            return os.pread(log.fileno(), 8192, start).decode(errors="replace")

        process = subprocess.Popen(
            argv, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=environment
        )
        try:
            while process.returncode is None:
                with suppress(subprocess.TimeoutExpired):
                    process.wait(0.2)
                if activity := _ACTIVITY.findall(tail()):
                    say(activity[-1].strip())
        except KeyboardInterrupt:
            with suppress(subprocess.TimeoutExpired):
                process.wait(5)
            process.kill()
            process.wait()
            raise
        if process.returncode:
            raise HostError(f"{failure}: {complaint(tail())}")


def complaint(output: str) -> str:
    """The line of a program's output that best says what went wrong, less any password."""
    lines = [line.strip() for line in output.splitlines() if line.strip()] or ["no output"]
    line = next((line[3:] for line in lines if line.startswith("E: ")), lines[-1])
    return re.sub(r"://[^/\s]*@", "://", line)
