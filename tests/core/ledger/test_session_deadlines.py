"""A session's deadline, which can be moved, and which ends it or pauses it."""

from datetime import timedelta

import pytest

from goldcage import InvalidAction


@pytest.fixture
def one(savers):
    return savers[0]


def left(session):
    info = session.info()
    return (info.deadline_at - info.opened_at) / timedelta(seconds=1)


def test_it_counts_from_the_opening_and_ends_a_busy_session(one, clock):
    one.ask(deadline=50)
    clock.advance(40)
    one.finish(hold := one.begin())
    one.run(hold)
    clock.advance(49)
    assert one.session(hold).live
    clock.advance(2)
    ended = one.session(hold)
    assert (ended.state, ended.why) == ("expired", "it reached its deadline of 50 s")


@pytest.mark.parametrize("seconds", [5, 80])
def test_it_moves_either_way(one, clock, seconds):
    hold = one.open(deadline=50)
    one.ledger.sessions.set_deadline(hold.job.id, seconds)
    clock.advance(seconds - 2)
    assert one.session(hold).live
    clock.advance(3)
    assert not one.ledger.sessions.set_deadline(hold.job.id, 60).live


def test_it_never_outlasts_the_lifetime(one, clock):
    hold = one.open(lifetime=30)
    assert left(one.ledger.sessions.set_deadline(hold.job.id, 1000)) == 30
    clock.advance(31)
    assert one.session(hold).why == "it reached its lifetime of 30 s"


def test_a_pause_puts_it_off(savers, clock):
    one, two = savers
    hold = one.open(deadline=50)
    clock.advance(30)
    one.release(hold, resume=True)
    clock.advance(3000)
    again = two.resume()
    clock.advance(15)
    assert two.session(again).live
    clock.advance(10)
    assert not two.session(again).live


def test_one_that_pauses_waits_for_its_step_and_starts_anew(savers, clock):
    one, two = savers
    hold = one.open_saved(deadline=50, on_deadline="pause")
    one.start(hold, timeout=500)
    assert one.beat(hold) == {hold.token: "ok"}
    step = one.run(hold)
    clock.advance(51)
    assert one.beat(hold) == {hold.token: "ok"}
    one.finish(step)
    assert one.beat(hold) == {hold.token: "deadline"}
    assert not one.release(hold).resuming
    one.ledger.sessions.resume(hold.job.id)
    again = two.resume()
    clock.advance(45)
    assert two.beat(again) == {again.token: "ok"}


@pytest.mark.parametrize("seconds", [-1, 10**9, None, True, "soon", float("nan")])
def test_a_wrong_one_is_refused(one, seconds):
    with pytest.raises(InvalidAction, match="deadline"):
        one.ledger.sessions.set_deadline(one.open().job.id, seconds)
