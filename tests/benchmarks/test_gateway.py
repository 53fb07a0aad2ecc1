"""Keeps the gateway's benchmarks runnable. Nothing here judges a time."""

from contextlib import ExitStack

import pytest

from benchmarks.bench import Bench
from benchmarks.parts import gateway


@pytest.mark.slow
def test_both_rows_are_measured(tmp_path, monkeypatch):
    for pause in ("SETTLE", "PAUSE"):
        monkeypatch.setattr(gateway, pause, 0)
    with ExitStack() as stack:
        bench = Bench(tmp_path, stack, quick=True)
        (overhead,), (crowd,) = gateway.overhead(bench), gateway.crowd(bench)
    assert "% added" in overhead.cells()[2]
    assert crowd.score == 100
