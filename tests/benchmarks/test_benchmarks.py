"""Keeps the benchmarks runnable. Nothing here judges a time, and nothing needs Docker."""

import subprocess
import sys
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

import pytest

from benchmarks import __main__ as command
from benchmarks.bench import Bench, succeeded
from benchmarks.parts import PARTS, queue, speed
from benchmarks.rows import Broken, Row, at_least, at_most, percentile
from goldcage import Action
from tests.core.audit.support import entries
from tests.support.paths import CHECKOUT
from tests.support.waiting import WAIT


@pytest.fixture
def bench(tmp_path):
    with ExitStack() as stack:
        yield Bench(tmp_path, stack, quick=True)


@pytest.mark.needs_setup
def test_the_no_op_jobs_go_through_the_whole_worker(bench, tmp_path):
    ours, _, _ = queue.rate(bench)
    assert "stock Dramatiq" in ours.cells()[2]
    recorded = Counter(each["event"] for each in entries(Path(bench.env["GOLDCAGE_HOME"])))
    (log,) = tmp_path.glob("*/noop-*.log")
    assert recorded["began"] == recorded["ended"] == log.read_text().count("attempt ended") > 0


@pytest.mark.slow
def test_the_parts_without_sandboxes_run(tmp_path, monkeypatch):
    for name in ("STORE", "AUDIT_SPOOL", "AUDIT_ARCHIVE"):
        (tmp_path / name).mkdir()
        monkeypatch.setenv(f"GOLDCAGE_{name}", str(tmp_path / name))
    argv = [sys.executable, "-m", "benchmarks", "--quick", "--only", "queue,memory,backlog,waiters"]
    done = subprocess.run(argv, cwd=CHECKOUT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    for words in ("stock Dramatiq", "Worker's memory", "leases expire", "Connections", "everysec"):
        assert words in done.stdout
    assert not list(tmp_path.glob("*/*")), "it wrote to the user's own store or audit log"


@pytest.mark.slow
@pytest.mark.needs_setup
def test_the_host_spends_more_on_a_job_than_the_workers_process_does(bench):
    assert [row.score > 1 for row in PARTS["host"](bench)] == [True, True]


@pytest.mark.slow
def test_the_fleet_part_runs(bench):
    ratio, *_ = PARTS["fleet"](bench)
    assert ratio.score > 0


@pytest.mark.parametrize("name", ["unsandboxed", "bare_runsc"])
@pytest.mark.slow
def test_a_baseline_runs_a_program_and_notices_a_failure(bench, name):
    baseline = getattr(bench, name)
    assert baseline.run(bench.programs(1)[0] + "print('passed')").stdout == b"passed\n"
    with pytest.raises(Broken, match="exit code 3"):
        baseline.run("raise SystemExit(3)")


@pytest.mark.needs_setup
def test_a_failed_job_is_never_measured(bench):
    with bench.serving() as rig:
        succeeded(rig.cage.run(Action.python(bench.programs(1)[0]), WAIT))
        for measure in (speed.one_at_a_time, speed.sustained):
            with pytest.raises(Broken, match="ended failed"):
                measure(rig.cage, [Action.python("assert False")])


@pytest.mark.parametrize("driver", ["bubblewrap", "wasm"])
@pytest.mark.slow
def test_the_low_risk_rows_run_on_their_own_runtimes(bench, driver):
    with bench.serving(driver) as rig:
        (action,) = speed._actions(bench, 1, 1, driver)
        assert succeeded(rig.cage.run(action, WAIT)).runtime == driver


@pytest.mark.needs_setup
def test_only_a_broken_part_fails_the_run(monkeypatch, capsys):
    def broken(_):
        yield Row("half done", "1")
        raise Broken("a job failed")

    monkeypatch.setitem(PARTS, "cpu", lambda _: [Row("slow", "1", 1, must=at_least(2))])
    monkeypatch.setitem(PARTS, "idle", broken)
    assert command.main(["--only", "cpu"]) == 0
    assert command.main(["--only", "idle,cpu"]) == 1
    printed = capsys.readouterr()
    assert printed.out.count("MISSED") == 2
    assert "half done" not in printed.out
    assert "a job failed" in printed.err


def test_targets_are_judged_in_their_own_direction():
    assert Row("", "", 12, must=at_least(10), aim=at_least(20)).cells()[3:] == [
        "≥ 10x: met",
        "≥ 20x: MISSED",
    ]
    assert Row("", "", 5, unit="%", must=at_most(10), aim=at_most(3)).cells()[3:] == [
        "≤ 10%: met",
        "≤ 3%: MISSED",
    ]
    assert [percentile(range(100, 0, -1), rank) for rank in (50, 99)] == [50, 99]
