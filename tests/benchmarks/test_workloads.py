"""Keeps the benchmark of real work runnable."""

import subprocess
from contextlib import ExitStack

import pytest

from benchmarks.baselines.base import SHELL, Ran
from benchmarks.bench import Bench
from benchmarks.parts import workloads
from benchmarks.rows import Broken
from benchmarks.workloads import WORKLOADS, Workload


def test_only_a_script_that_did_its_work_is_timed(tmp_path, monkeypatch):
    def run(script):
        return Ran(60, subprocess.check_output([SHELL, "-c", script], env={"TMPDIR": tmp_path}))

    monkeypatch.setattr(workloads, "PAUSE", 0)
    times = workloads.timed(run, Workload("echo", "printf 'all done'", "done"))
    assert 0 < times.inside < times.whole
    with pytest.raises(Broken, match="echo did not print 'done'"):
        workloads.timed(run, Workload("echo", "echo nothing to do", "done"))


@pytest.mark.slow
@pytest.mark.needs_setup
def test_every_workload_runs_in_all_three_ways(tmp_path):
    with ExitStack() as stack:
        rows = list(workloads.workloads(Bench(tmp_path, stack, quick=True)))
    assert [row.figure.count(" ms") for row in rows] == [3] * 2 * len(WORKLOADS)
