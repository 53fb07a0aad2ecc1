"""Writes to a terminal. Text that came from users or actions is shown, never obeyed."""

import json
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime

PREFIX = "goldcage: "
"""Begins each line that a command writes about itself."""

# Control characters other than tab and newline, marks that reorder text, and lone surrogates.
_ACTIVE = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"
)


def inert(text: str) -> str:
    """Returns the text with whatever could steer a terminal spelt out, as in `\\x1b`."""
    return _ACTIVE.sub(lambda found: ascii(found[0])[1:-1], text)


def one_line(value: object) -> str:
    return inert(str(value)).replace("\n", "\\n").replace("\t", "\\t")


def notice(message: object) -> None:
    """Prints one line of our own, on standard error."""
    print(f"{PREFIX}{one_line(message)}", file=sys.stderr, flush=True)


def print_json(value: object) -> None:
    """Prints one line of JSON. It is all ASCII, so it is as safe on a terminal as in a pipe."""
    print(json.dumps(value), flush=True)


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Prints aligned columns, one line a row, so that `grep` and `awk` work on them."""
    from rich.cells import cell_len

    lines = [[heading.upper() for heading in headings]] if headings else []
    lines += [["-" if cell in (None, "") else one_line(cell) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        cells = zip(line, widths, strict=True)
        print("  ".join(cell + " " * (width - cell_len(cell)) for cell, width in cells).rstrip())


def duration(seconds: float) -> str:
    for unit, size in (("d", 86400), ("h", 3600), ("min", 60), ("s", 1)):
        if seconds >= size:
            return f"{seconds / size:.1f} {unit}"
    return f"{seconds * 1000:.0f} ms"


def counts(by_name: Mapping[str, int]) -> str:
    """Formats counts, largest first, as in `160 succeeded, 4 failed`."""
    largest_first = sorted(by_name.items(), key=lambda pair: -pair[1])
    return ", ".join(f"{number:,} {name}" for name, number in largest_first if number)


def clock(moment: datetime) -> str:
    """Formats a time for people, in local time."""
    return f"{moment.astimezone():%Y-%m-%d %H:%M:%S}"


def stamp(moment: datetime) -> str:
    """Formats a time for JSON."""
    return moment.isoformat(timespec="milliseconds")
