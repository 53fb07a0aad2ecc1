"""Writes a run's figures into the manual, which shows no targets."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from benchmarks import chart
from benchmarks.report import COLUMNS
from benchmarks.rows import Broken, Row

PAGE = Path(__file__).parents[1] / "docs" / "performance.md"
CONDITIONS = "conditions"
_SHOWN = COLUMNS.index("Must")
_BLOCK = re.compile(r"(<!-- bench: ([a-z ]+) -->\n)(.*?)(<!-- end -->)", re.DOTALL)


def blocks(text: str) -> dict[tuple[str, ...], str]:
    """Gives what stands between each pair of marks, by the parts that the first one names."""
    return {tuple(found[2].split()): found[3].strip() for found in _BLOCK.finditer(text)}


def check(parts: Sequence[str], conditions: str, page: Path = PAGE) -> None:
    """Raises unless these parts can be written, and leave the rest of the page true."""
    found = blocks(page.read_text())
    measured_on = found.pop((CONDITIONS,), None)
    for part in parts:
        together = next((names for names in found if part in names), None)
        if together is None:
            raise Broken(f"{page} has no place for {part}; add it to a <!-- bench: ... --> mark")
        if not {*together} <= {*parts}:
            raise Broken(f"these parts share a table, so run them together: {','.join(together)}")
    if measured_on != conditions and any(names[0] not in parts for names in found):
        raise Broken("the page's other figures are from another machine; leave out --only")


def write(rows: Mapping[str, Sequence[Row]], conditions: str, page: Path = PAGE) -> None:
    """Replaces the tables of the parts in `rows`, and the chart if it is theirs."""
    check(list(rows), conditions, page)

    def rewritten(found: re.Match[str]) -> str:
        names, text = found[2].split(), found[3].strip()
        if names == [CONDITIONS]:
            text = conditions
        elif names[0] in rows:
            text = _table([row for name in names for row in rows[name]], page.with_suffix(".svg"))
        return f"{found[1]}\n{text}\n\n{found[4]}"

    page.write_text(_BLOCK.sub(rewritten, page.read_text()))


def _table(rows: Sequence[Row], picture: Path) -> str:
    lines = [COLUMNS, ["---"] * len(COLUMNS), *(row.cells() for row in rows)]
    table = "\n".join(f"| {' | '.join(cells[:_SHOWN])} |" for cells in lines)
    if not (bars := [row.bar for row in rows if row.bar]):
        return table
    picture.write_text(chart.draw(bars))
    return f"![Latency and throughput beside the baselines]({picture.name})\n\n{table}"
