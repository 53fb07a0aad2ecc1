"""The verdict on processor time, against a stand-in agent and a stand-in clock."""

import pytest

from goldcage_workers.agent_link.sandbox import Consumed
from goldcage_workers.runtimes.gvisor import stopwatch
from tests.workers.agent_link.scripted import DONE, EXIT, READY, Scripted
from tests.workers.support import run


@pytest.mark.parametrize(
    ("at_exit", "status", "limit"), [(100.9, "succeeded", None), (101.1, "timed_out", "cpu")]
)
def test_only_what_is_used_from_the_start_to_the_exit_counts(at_exit, status, limit):
    """It has used 100 s before, and ends before a second look."""
    with Scripted([READY + EXIT + DONE]) as sandbox:
        readings = iter([100, 100, at_exit])
        sandbox.consumed = lambda: Consumed(cpu_seconds=next(readings))
        outcome, _ = run(sandbox, "", cpu_timeout=1)
    assert (outcome.status, outcome.limit) == (status, limit)


def test_gvisors_idling_is_not_counted_and_earns_no_credit(monkeypatch):
    clocks = {"wall": 0, "kernel": 7, "whole": 0}
    monkeypatch.setattr(stopwatch.Stopwatch, "_read_kernel", lambda _: clocks["kernel"])
    used = stopwatch.Stopwatch(lambda: clocks["whole"], 1, lambda: clocks["wall"])

    def after(wall, kernel, own):
        for name, seconds in ("wall", wall), ("kernel", kernel), ("whole", kernel + own):
            clocks[name] += seconds
        return used()

    assert after(wall=100, kernel=4, own=0) == 0
    assert after(wall=100, kernel=4, own=0.5) == 0.5
    assert after(wall=1, kernel=1, own=0) == pytest.approx(1.5 - stopwatch.IDLE_SHARE)
