"""Keeps the benchmark of snapshots runnable. Nothing here judges a time."""

from contextlib import ExitStack

import pytest

from benchmarks import measures
from benchmarks.bench import Bench
from benchmarks.parts import snapshots


@pytest.mark.slow
@pytest.mark.timeout(1500)
def test_every_target_is_measured(tmp_path, monkeypatch):
    for module, name in ((snapshots, "SETTLE"), (snapshots, "PAUSE"), (measures, "PAUSE")):
        monkeypatch.setattr(module, name, 0)
    with ExitStack() as stack:
        rows = list(snapshots.snapshots(Bench(tmp_path, stack, quick=True)))
    assert [row.score > 0 for row in rows if row.must] == [True] * 3
