"""A durable session in the ledger: a result and its state are one change."""

import pytest

from goldcage import Action, InvalidAction
from goldcage_core.ledger.content.log import entry
from goldcage_core.ledger.jobs.claims import Superseded
from tests.support.by_hand import LEASE


@pytest.fixture
def one(savers):
    return savers[0]


@pytest.fixture
def two(savers):
    return savers[1]


@pytest.fixture(params=["lease", "reaper", "leaving", "its word"])
def die(request, one, clock):
    """Each way in which the ledger learns that the first worker's sandbox is gone."""

    def by(hold):
        if request.param == "leaving":
            one.ledger.claims.leave(one.info)
        elif request.param == "its word":
            one.ledger.sessions.lose(hold.job.session, "its sandbox died", token=hold.token)
        else:
            clock.advance(LEASE + 1)
        if request.param == "reaper":
            one.ledger.reaper.reap()
        assert one.session(hold).resuming

    return by


@pytest.mark.parametrize("options", [{"durable": True}, {"on_idle": "pause"}])
def test_it_is_refused_without_a_store(holder, options):
    with pytest.raises(InvalidAction, match="set GOLDCAGE_STORE"):
        holder.ask(**options)


def test_it_goes_on_from_the_last_finished_step(one, two, die):
    hold = one.open_saved(durable=True)
    opened = one.session(hold).saved
    one.commit(hold, one.run(hold))
    saved = one.session(hold).saved
    assert one.ledger.snapshots.existing([opened, saved]) == {saved}
    under_way, behind = one.run(hold), one.step(hold.job.id, Action.shell("next"))

    die(hold)
    with pytest.raises(Superseded):
        one.commit(hold, under_way)
    again = two.resume()
    assert (again.snapshot.id, two.session(hold).recoveries) == (saved, 1)
    rerun = two.steps.begin()
    assert (rerun.job.id, rerun.job.carried) == (under_way.job.id, False)
    two.commit(again, rerun)
    assert two.steps.take().job.id == behind


@pytest.mark.parametrize(("retries", "state"), [(0, "lost"), (1, "queued")])
def test_a_step_with_a_network_runs_again_only_by_its_retries(one, die, retries, state):
    hold = one.open_saved(durable=True, profile="online")
    step = one.run(hold, retries=retries)
    die(hold)
    assert one.state(step.job.id) == state


def test_a_step_that_keeps_killing_its_sandbox_is_given_up(one, clock):
    hold = one.open_saved(durable=True)
    step = one.step(hold.job.id, Action.shell("crash"))
    states = []
    for _ in range(3):
        states.append(one.finish(one.steps.begin(), "lost", ends_session="its sandbox died"))
        if len(states) == 3:  # By now it rests before it resumes.
            assert one.restores.fetch() is None
            clock.advance(2)
            one.ledger.reaper.reap()
        one.resume()
    assert states == ["queued", "queued", "lost"]
    assert "its sandbox died; its session went back" in one.result(step).error


def test_no_result_is_given_for_changes_that_are_undone(one):
    hold = one.open_saved(durable=True, profile="online")
    assert one.finish(one.run(hold), ends_session="its sandbox died") == "lost"
    hold = one.resume()
    assert one.commit(hold, one.run(hold), ends_session="its sandbox died") == "succeeded"
    assert one.session(hold).recoveries == 2


def test_a_save_that_fails_loses_the_step_and_keeps_the_last_state(one):
    hold = one.open_saved(durable=True)
    saved = one.session(hold).saved
    assert one.finish(one.run(hold), "lost", ends_session="no room", again=False) == "lost"
    hold = one.resume()
    (draft := one.draft(hold.job.session)).abandon()
    assert one.finish(one.run(hold), saved=draft.id, session_token=hold.token) == "lost"
    assert one.resume().snapshot.id == saved


def test_a_state_is_committed_only_under_the_holders_token(one):
    hold = one.open_saved(durable=True)
    saved = one.session(hold).saved
    with pytest.raises(Superseded):
        one.finish(one.run(hold), saved=one.draft(hold.job.id).id, session_token="another")
    assert one.session(hold).saved == saved


def test_a_process_goes_on_as_a_new_attempt_if_the_state_has_it(one, two, die):
    hold = one.open_saved(durable=True)
    kept, later = one.start(hold, 7), one.start(hold, 8)
    for each in (kept, later):
        each.log(entry("stdout", b"before"))
    die(hold)
    assert two.resume(running=[kept.job.id]).adoptable == {kept.job.id: kept.job.id}
    lost = two.result(later.job.id)
    assert (lost.status, lost.stdout, len(lost.attempts)) == ("lost", b"before", 1)

    adopted = two.steps.take()
    assert [each.pid for each in two.ledger.sessions.processes(hold.job.id)] == [7]
    assert (adopted.job.carried, adopted.begin(repeatable=False)) == (True, "ok")
    assert [each.pid for each in two.ledger.sessions.processes(hold.job.id)] == [7]
    two.finish(adopted, stdout=b"after")
    result = two.result(kept.job.id)
    assert result.stdout == b"after"
    assert [each.ending for each in result.attempts] == ["lost", "succeeded"]


def test_a_step_that_is_in_the_saved_state_goes_on_from_there_again(one, two, die):
    hold = two.open_saved(durable=True)
    step = two.run(hold)
    step.carry(entry("stdout", b"saved "))
    two.release(hold, resume=True)
    hold = one.resume()
    one.steps.begin().log(entry("stdout", b"undone "))
    die(hold)
    hold = two.resume()
    assert list(hold.adoptable) == [step.job.id]
    two.commit(hold, two.steps.begin(), stdout=b"rest")
    assert two.result(step.job.id).stdout == b"saved rest"


def test_but_not_one_with_a_network_though_nobody_had_adopted_it(one, two, die):
    hold = two.open_saved(durable=True, profile="online")
    step = two.run(hold)
    two.release(hold, resume=True)
    die(one.resume())
    assert (one.state(step.job.id), two.resume().adoptable) == ("lost", {})


def test_its_holder_can_end_it_for_good(one):
    hold = one.open_saved(durable=True)
    ended = one.ledger.sessions.lose(hold.job.id, "withdrawn", token=hold.token, final=True)
    assert (ended.state, ended.why, ended.saved) == ("lost", "withdrawn", None)
