"""Shows a batch's progress and summary, on standard error."""

import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

from goldcage_core.contract.result import Result
from goldcage_infra.terminal import counts, duration, notice

_LINE_EVERY = 10
"""Seconds between lines of progress, where there can be no bar."""


@contextmanager
def tally(total: int, earlier: Mapping[str, int]) -> Iterator[Callable[[Result], None]]:
    """Gives a function to call with each result. `earlier` counts a former run's."""
    statuses, before = Counter(earlier), sum(earlier.values())
    began, incomplete = time.monotonic(), 0
    if before:
        notice(f"resuming: {before:,} results were written before, and are not written again")

    def summary() -> str:
        done, seconds = statuses.total(), time.monotonic() - began
        pace = f"in {duration(seconds)}, {(done - before) / seconds:.1f} a second"
        return f"{done:,} of {total:,} done {pace}" + (f": {counts(statuses)}" if done else "")

    # Results that go to the terminal too would tear a bar.
    drawn = sys.stderr.isatty() and not sys.stdout.isatty()
    try:
        with _bar(total, statuses) if drawn else _lines(summary) as show:

            def count(result: Result) -> None:
                nonlocal incomplete
                statuses[result.status] += 1
                incomplete += bool(result.truncated or result.file_errors)
                show()

            yield count
    finally:
        if incomplete:
            notice(f"incomplete results: {incomplete:,}; their `cuts` and `file_errors` say how")
        notice(summary())


@contextmanager
def _lines(summary: Callable[[], str]) -> Iterator[Callable[[], None]]:
    due = time.monotonic() + _LINE_EVERY

    def show() -> None:
        nonlocal due
        if time.monotonic() >= due:
            due = time.monotonic() + _LINE_EVERY
            notice(summary())

    yield show


@contextmanager
def _bar(total: int, statuses: Counter[str]) -> Iterator[Callable[[], None]]:
    from rich import progress
    from rich.console import Console

    with progress.Progress(
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeRemainingColumn(),
        progress.TextColumn("{task.description}", markup=False),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
        refresh_per_second=4,
    ) as bar:
        task = bar.add_task("", total=total, completed=statuses.total())
        yield lambda: bar.update(task, completed=statuses.total(), description=counts(statuses))
