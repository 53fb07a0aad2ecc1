"""The table, for a terminal and for the docs."""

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

from benchmarks import chart
from benchmarks.bench import CORES, FSYNC, SLOTS, Bench
from benchmarks.rows import MET, MISSED, Broken, Row
from goldcage_workers.runtimes.host.cgroups import hierarchies

PAGE = Path(__file__).parents[1] / "docs" / "performance.md"
COLUMNS = ("Measure", "Figure", "Compared", "Must", "Aim")
BEGIN = "<!-- `make bench ARGS=--write` rewrites from here -->"
END = "<!-- to here -->"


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
        f"One {'quick run, too short to trust,' if bench.quick else 'run'} on {CORES} cores "
        f"({model[1] if model else platform.machine()}) with "
        f"{psutil.virtual_memory().total / (1 << 30):.0f} GiB, {SLOTS} jobs at a time. "
        f"Linux {platform.release().partition('-')[0]}, cgroup v{hierarchies()[0]}, "
        f"runsc {bench.runsc.release}, Python {platform.python_version()}, "
        f"Dramatiq {version('dramatiq')}, Redis {redis.partition('v=')[2].split()[0]} on loopback "
        f"with `appendonly yes` and `appendfsync {FSYNC}`."
    )


def write(rows: Sequence[Row], caption: str, page: Path = PAGE) -> None:
    """Replaces the marked part of the page, and the chart beside it."""
    before, _, rest = page.read_text().partition(BEGIN)
    _, found, after = rest.partition(END)
    if not found:
        raise Broken(f"{page} has lost its marks; put back {BEGIN} and {END}")
    picture = page.with_suffix(".svg")
    lines = [COLUMNS, ["---"] * len(COLUMNS), *(row.cells() for row in rows)]
    table = "\n".join(f"| {' | '.join(cells)} |" for cells in lines)
    image = f"![Latency and throughput beside the baselines]({picture.name})"
    picture.write_text(chart.draw([row.bar for row in rows if row.bar]))
    page.write_text(before + "\n\n".join((BEGIN, image, table, caption, END)) + after)
