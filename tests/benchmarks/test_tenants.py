"""Keeps the benchmark of one tenant against another runnable. Nothing here judges a time."""

from contextlib import ExitStack

import pytest

from benchmarks.bench import Bench
from benchmarks.parts import tenants
from tests.support.waiting import WAIT


@pytest.mark.parametrize("case", tenants.CASES)
@pytest.mark.slow
def test_a_case_is_measured(tmp_path, monkeypatch, case):
    monkeypatch.setattr(tenants, "PATIENCE", WAIT)
    with ExitStack() as stack:
        seen = tenants.run(Bench(tmp_path, stack, quick=True), case, store=True)
    assert not seen.refusals
    assert tenants.CASES[case][1] in seen.loud
    assert not seen.greedy_answers.keys() & {"400", "401", "404", "405"}
