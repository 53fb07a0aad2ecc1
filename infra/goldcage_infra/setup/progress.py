"""Shows long steps as they go, and runs the programs that they are made of."""

import os
import re
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from rich.console import Console
from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn
from rich.table import Column

from goldcage_core.errors import HostError
from goldcage_infra.terminal import duration, one_line

Say = Callable[[str], None]

_ACTIVITY = re.compile(r"^(?:I: |Get:\d+ \S+ |(?=Unpacking|Setting up))(.*)$", re.MULTILINE)
_DPKG_FAULT = re.compile(r"dpkg: error processing (?:package |archive (?:\S*/)?(?:\d+-)?)([^\s_]+)")
_UNMET = "The following packages have unmet dependencies:"
_MAX_CAUSE = 300


class ProgramFailed(HostError):
    """Raised when a program of a long step fails. `output` is all that it printed."""

    def __init__(self, message: str, output: str) -> None:
        super().__init__(message)
        self.output = output


@contextmanager
def keeping_log(path: Path) -> Iterator[None]:
    """Saves the output of a program that fails in the block, and says where. Success removes it."""
    try:
        yield
    except ProgramFailed as error:
        try:
            path.parent.mkdir(0o700, exist_ok=True)
            path.write_text(_without_passwords(error.output), errors="replace")
        except OSError:  # A full disk may be the very cause, which must still be told.
            raise error from None
        raise HostError(f"{error}; the whole log is in {path}") from None
    path.unlink(missing_ok=True)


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
            log.seek(0)
            output = log.read().decode(errors="replace")
            raise ProgramFailed(f"{failure}: {complaint(output)}", output)


def complaint(output: str) -> str:
    """The part of a program's output that best says what went wrong, less any password."""
    lines = [line.strip() for line in _without_passwords(output).splitlines() if line.strip()]
    for number, line in enumerate(lines):
        if broken := _DPKG_FAULT.match(line):
            return f"package {broken[1]}: {_dpkg_cause(lines, number)}"
        if line == _UNMET:
            return " ".join(lines[number + 1 : number + 2]) or line
        if line.startswith("E: "):
            return line[3:]
    return lines[-1] if lines else "no output"


def _dpkg_cause(lines: list[str], fault: int) -> str:
    """dpkg gives its reason after a fault. If that is a script, the script's own came before."""
    reason = "".join(lines[fault + 1 : fault + 2])
    said: list[str] = []
    if "subprocess" in reason:
        for line in reversed(lines[:fault]):
            if line.startswith(("Setting up ", "Preparing to unpack ", "Processing triggers ")):
                break
            said.append(line)
    errors = (line for line in said if re.search("error|exception|fail|cannot", line, re.I))
    return next(errors, said[0] if said else reason)[:_MAX_CAUSE]


def _without_passwords(text: str) -> str:
    return re.sub(r"://[^/\s]*@", "://", text)
