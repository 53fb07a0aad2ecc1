"""The table of a run, with its targets, and the conditions of the run."""

import platform
import re
import subprocess
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

import psutil
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from benchmarks.bench import CORES, FSYNC, SLOTS, Bench
from benchmarks.rows import MET, MISSED, Row
from goldcage_workers.runtimes.host.cgroups import hierarchies

COLUMNS = ("Measure", "Figure", "Compared", "Must", "Aim")


def show(rows: Sequence[Row]) -> None:
    table = Table(*COLUMNS, box=box.SIMPLE_HEAD)
    for row in rows:
        cells = [Text(cell.replace("`", "")) for cell in row.cells()]
        for cell in cells[-2:]:
            cell.highlight_words([MET], "green")
            cell.highlight_words([MISSED], "bold red")
        table.add_row(*cells)
    console = Console()
    (console if console.is_terminal else Console(width=200)).print(table)


def conditions(bench: Bench) -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    redis = subprocess.run(["redis-server", "--version"], capture_output=True, text=True).stdout
    return (
        f"Measured {'too briefly to trust, ' * bench.quick}on {CORES} cores "
        f"({model[1] if model else platform.machine()}) with "
        f"{psutil.virtual_memory().total / (1 << 30):.0f} GiB, {SLOTS} jobs at a time. "
        f"Linux {platform.release().partition('-')[0]}, cgroup v{hierarchies()[0]}, "
        f"runsc {bench.runsc.release}, Python {platform.python_version()}, "
        f"Dramatiq {version('dramatiq')}, Redis {redis.partition('v=')[2].split()[0]} on loopback "
        f"with `appendonly yes` and `appendfsync {FSYNC}`."
    )
