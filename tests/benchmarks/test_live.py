"""Keeps the benchmark of live streams runnable. Nothing here judges a time."""

from contextlib import ExitStack

import pytest

from benchmarks.bench import Bench
from benchmarks.parts import live


@pytest.mark.slow
def test_every_row_is_measured_and_the_traffic_stays_out_of_rediss_log(tmp_path, monkeypatch):
    monkeypatch.setattr(live, "SETTLE", 0)
    with ExitStack() as stack:
        *rows, log = live.live(Bench(tmp_path, stack, quick=True))
    assert sum("MB/s" in row.figure for row in rows) == 2
    assert log.score < 10
