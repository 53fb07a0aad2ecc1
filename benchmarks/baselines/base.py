"""The interface that every baseline has."""

from dataclasses import dataclass
from typing import Protocol

from benchmarks.rows import Broken

PYTHON, SHELL = "/usr/bin/python3", "/bin/bash"
PATIENCE = 120


@dataclass(frozen=True)
class Ran:
    """The time and output of one baseline's run."""

    seconds: float
    """Until the exit code and the output were in hand. Clearing up comes after."""
    stdout: bytes


class Baseline(Protocol):
    """Another way to run a program, to compare Goldcage with."""

    name: str

    def run(self, program: str, interpreter: str = PYTHON) -> Ran:
        """Runs one program.

        Raises `Broken` unless the program exits 0. Many threads may call it at once.
        """


def check(name: str, exit_code: int, said: bytes) -> None:
    if exit_code:
        raise Broken(f"{name}: exit code {exit_code}: {said.decode(errors='replace')[-300:]}")
