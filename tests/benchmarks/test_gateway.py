"""Keeps the gateway's benchmarks runnable. Nothing here judges a time."""

from contextlib import ExitStack

import pytest

from benchmarks import measures
from benchmarks.bench import Bench
from benchmarks.parts import gateway


@pytest.mark.slow
def test_both_rows_are_measured(tmp_path, monkeypatch):
    monkeypatch.setattr(gateway, "SETTLE", 0)
    monkeypatch.setattr(measures, "PAUSE", 0)
    with ExitStack() as stack:
        bench = Bench(tmp_path, stack, quick=True)
        (overhead,), (crowd,) = gateway.overhead(bench), gateway.crowd(bench)
    assert "% added" in overhead.cells()[2]
    assert crowd.score == 100
