import pytest

from goldcage import Action
from goldcage_core.ledger.jobs import history
from goldcage_core.ledger.jobs.history import History


@pytest.fixture
def past(ledger, clock, monkeypatch):
    """With the clock just past the start of an hour, so that a test chooses when a period ends."""
    monkeypatch.setitem(history.SPANS, "10m", (600, 3))
    monkeypatch.setitem(history.SPANS, "1h", (3600, 3))
    monkeypatch.delitem(history.SPANS, "24h")
    sampled = History(ledger.connection)
    clock.advance(3601 - sampled.now() / 1000 % 3600)
    sampled.sample()
    return sampled


def test_a_point_has_what_happened_in_its_own_period(past, hand, clock):
    for seconds, ending in [(10, "succeeded")] * 3 + [(100, "failed")]:
        hand.submit(Action.python("pass"))
        claim = hand.begin()
        clock.advance(seconds)
        hand.finish(claim, ending)
    for _ in range(2):
        clock.advance(600)
        past.sample()

    busy, quiet = (point.risks for point in past.points("10m"))
    assert (busy["medium"].succeeded, busy["medium"].unsuccessful) == (3, 1)
    assert busy["medium"].p50 == pytest.approx(10, rel=0.3)
    assert busy["medium"].p95 == pytest.approx(100, rel=0.1)
    assert busy["high"] == quiet["medium"] == history.Reading()


def test_a_long_period_keeps_a_peak_that_has_passed(past, ledger, hand, clock):
    jobs = [hand.submit(Action.python("pass")) for _ in range(3)]
    clock.advance(60)
    past.sample()
    ledger.admin.cancel_all(jobs)
    clock.advance(3600)
    past.sample()

    (point,) = past.points("1h")
    assert point.risks["medium"].queued == 3
    assert point.risks["medium"].oldest_wait >= 60
    assert point.risks["medium"].p50 is None


def test_many_samplers_make_one_point_a_period_and_old_points_go(past, ledger, clock):
    counts = []
    for _ in range(5):
        clock.advance(600)
        for _ in range(3):
            History(ledger.connection).sample_if_due()
        counts.append(len(past.points("10m")))
    assert counts == [1, 2, 3, 3, 3]
