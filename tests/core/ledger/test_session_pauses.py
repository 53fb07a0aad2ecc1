"""A session apart from its holder: paused, resumed by any call, and moved with its running jobs."""

import pytest

from goldcage import Action, InvalidAction
from goldcage_core.contract.operations import Pause, TakeSnapshot
from goldcage_core.contract.options import DAY
from goldcage_core.errors import QuotaExceeded
from goldcage_core.ledger.content.log import entry
from goldcage_core.ledger.content.overflow import LOG_HEAD
from goldcage_core.ledger.content.reader import PIECE
from goldcage_core.ledger.jobs.claims import Superseded
from goldcage_core.ledger.records import Used
from goldcage_core.ledger.sessions.copies import CopiedProcess
from goldcage_core.policy import Policy
from goldcage_core.policy.tenants import Allowance
from tests.support.by_hand import LEASE

TRUE = Action.shell("true")


@pytest.fixture
def one(savers):
    return savers[0]


@pytest.fixture
def two(savers):
    return savers[1]


@pytest.fixture
def ledger(one):
    return one.ledger


def load(ledger):
    _, medium, _ = ledger.admin.overview().queues
    return medium.queued, medium.running, medium.sessions


def test_a_paused_session_is_open_and_no_load_until_a_step_resumes_it(ledger, one, two):
    hold = one.open(env={"KEPT": "yes"})
    one.pause(hold)
    session = one.session(hold)
    assert (session.state, session.paused, session.resuming) == ("open", True, False)
    assert (session.worker, load(ledger)) == (None, (0, 0, 0))
    assert [each.id for each in ledger.sessions.page(state="paused").items] == [session.id]
    assert one.beat(hold) == {hold.token: "stale"}

    ledger.admin.delete(session.id)  # The job that opened it need not last as long.
    step = one.step(session.id, TRUE)
    assert load(ledger) == (1, 0, 0)
    assert "waiting to resume" in ledger.results.standing(step).waiting_for()
    again = two.resume()
    assert (again.snapshot.id, again.session.id) == (session.saved, session.id)
    assert again.spec().env == {"KEPT": "yes"}
    assert two.beat(again) == {again.token: "ok"}
    assert (two.session(again).worker, load(ledger)) == ("two", (0, 1, 1))
    assert one.steps.fetch() is None
    assert two.steps.take().job.id == step


def test_a_resume_is_not_among_its_tenants_jobs_and_passes_its_quotas(ledger, one, two):
    one.policy = Policy(tenants={"*": Allowance(max_jobs=1, max_sessions=1)})
    hold = one.open()
    one.release(hold)
    with pytest.raises(QuotaExceeded, match="sessions"):
        one.ask()
    other = one.submit(TRUE)
    before = ledger.usage.report().total, ledger.connection.redis.hgetall("goldcage:totals")
    ledger.connection.redis.hset("goldcage:holds:default", "reserved", 10**15)
    ledger.sessions.resume(hold.job.id)
    assert not ledger.connection.redis.exists(f"goldcage:job:{two.resume().job.id}:in")
    assert {each.id for each in ledger.admin.jobs()} == {hold.job.id, other}
    assert [each.id for each in ledger.admin.jobs(status="succeeded")] == [hold.job.id]
    assert (
        ledger.usage.report().total,
        ledger.connection.redis.hgetall("goldcage:totals"),
    ) == before


def test_a_step_behind_a_pause_resumes_the_session_at_once(one, two):
    hold = one.open()
    one.step(hold.job.id, Pause())
    behind = one.step(hold.job.id, TRUE)
    one.commit(hold, one.steps.begin(), pauses=True)
    assert one.steps.fetch() is None
    two.resume()
    assert two.steps.take().job.id == behind


def test_its_idle_and_lifetime_stand_still(ledger, one, two, clock):
    hold = one.open(idle=100, lifetime=250)
    clock.advance(60)
    one.release(hold, resume=True)
    clock.advance(3000)
    assert (one.session(hold).info().idle, one.session(hold).info().lifetime) == (100, 250)
    again = two.resume()
    clock.advance(30)
    assert two.session(again).live
    two.finish(two.run(again))
    clock.advance(90)
    two.run(again)
    clock.advance(60)
    assert two.session(again).live
    clock.advance(20)
    assert two.session(again).why == "it reached its lifetime of 250 s"


def test_a_move_is_no_use_of_it(one, two, clock):
    hold = one.open(idle=100)
    clock.advance(60)
    assert one.release(hold, resume=True).moves == 1
    again = two.resume()
    clock.advance(45)
    assert two.session(again).why == "it was idle for 100 s"


@pytest.mark.parametrize(("max_keep", "kept"), [(None, 30 * DAY), (5000, 5000)])
def test_it_is_kept_for_a_time_and_then_goes_with_its_state(ledger, one, clock, max_keep, kept):
    one.policy = Policy(tenants={"*": Allowance(max_keep=max_keep)})
    hold = one.open()
    process = one.start(hold)
    saved = one.release(hold).saved
    clock.advance(kept - 60)
    ledger.reaper.reap()
    assert one.session(hold).paused
    assert ledger.snapshots.existing([saved])
    clock.advance(120)
    session = one.session(hold)
    assert (session.state, session.why) == ("expired", f"it was paused for {kept} s")
    assert one.state(process.job.id) == "timed_out"
    assert not ledger.snapshots.existing([saved])


def test_the_heartbeat_says_when_an_idle_session_is_to_pause(one, clock):
    hold = one.open_saved(on_idle="pause", idle=100)
    clock.advance(90)
    assert one.beat(hold) == {hold.token: "ok"}
    clock.advance(20)
    assert one.beat(hold) == {hold.token: "pause"}
    one.step(hold.job.id, TRUE)
    assert one.beat(hold) == {hold.token: "ok"}
    assert one.release(hold).resuming


def test_a_running_step_is_carried_with_its_attempt_log_and_usage(ledger, one, two):
    hold = one.open()
    step = one.run(hold)
    step.log(entry("stdout", b"a"))
    step.carry(entry("stdout", b"b"), Used(cpu_us=2_000_000, peak_bytes=9))
    one.release(hold, resume=True, used=Used(session_ms=5000))
    with pytest.raises(Superseded):
        one.finish(step, "lost", ends_session="it was killed", used=Used(cpu_us=3_000_000))

    again = two.resume(running=[step.job.id])
    assert again.adoptable == {step.job.id: step.job.id}
    adopted = two.steps.begin()
    assert adopted.job.carried
    two.finish(adopted, stdout=b"c", used=Used(cpu_us=1_000_000, peak_bytes=5))
    result = two.result(step.job.id)
    (attempt,) = result.attempts
    assert (result.stdout, attempt.worker) == (b"abc", "two")
    assert (attempt.usage.cpu_seconds, attempt.usage.peak_memory_bytes) == (3, 9)
    ended = ledger.sessions.lose(hold.job.id, "why", used=Used(session_ms=1000), token=again.token)
    assert ended.usage.session_seconds == ledger.usage.report().total.session_seconds == 6


def test_a_log_that_has_reached_the_store_is_carried_too(one, two):
    hold = one.open()
    step, text = one.run(hold, max_output=16 * PIECE), bytes(range(256)) * 1024
    count = (LOG_HEAD + PIECE) // len(text) + 1
    step.carry(entry("stdout", text) * count)
    one.release(hold, resume=True)
    two.resume()
    two.finish(two.steps.begin(), stdout=text * 9)
    assert two.result(step.job.id).stdout == text * (count + 9)


def test_a_job_that_had_not_begun_goes_back_however_often(ledger, one):
    hold = one.open()
    step = one.step(hold.job.id, TRUE)
    for _ in range(ledger.connection.settings.max_tries + 1):
        claim = one.steps.take()
        one.release(hold)
        assert claim.begin(repeatable=True) == "stale"
        hold = one.resume()
        assert hold.adoptable == {}
    assert one.echo(one.steps.begin()) == "true"
    assert one.state(step) == "succeeded"


def test_a_process_waits_in_a_paused_session_and_can_be_cancelled_at_any_time(ledger, one, two):
    hold = one.open()
    early, late = (one.start(hold, pid).job.id for pid in (7, 8))
    one.pause(hold)
    assert [each.pid for each in ledger.sessions.processes(hold.job.id)] == [7, 8]
    assert "is paused" in ledger.results.standing(early).waiting_for()
    assert ledger.admin.cancel(early) == "cancelled"
    assert [each.ending for each in one.result(early).attempts] == ["cancelled"]
    assert not one.session(hold).resuming

    ledger.sessions.resume(hold.job.id)
    assert two.resume().adoptable == {late: late}
    ledger.admin.cancel(late)  # It runs, so its worker must hear.
    claim = two.steps.take()
    assert (claim.job.id, claim.begin(repeatable=False)) == (late, "cancelled")


@pytest.mark.parametrize(
    ("how", "why"),
    [({"memory_lost": "another processor"}, "another processor"), ({"running": []}, "not running")],
)
def test_what_the_restored_sandbox_lacks_is_lost_and_the_session_lives(one, two, how, why):
    hold = one.open()
    jobs = one.start(hold), one.run(hold, retries=3)
    behind = one.step(hold.job.id, TRUE)
    one.release(hold, resume=True)
    again = two.resume(**how)
    for result in (two.result(each.job.id) for each in jobs):
        assert (result.status, why in result.error) == ("lost", True)
    assert (again.adoptable, two.session(again).memory_lost) == ({}, how.get("memory_lost"))
    assert two.steps.take().job.id == behind


def test_a_job_that_cannot_be_adopted_is_lost_alone(one, two):
    hold = one.open()
    one.run(hold, retries=3)
    one.release(hold, resume=True)
    two.resume()
    assert two.finish(two.steps.take(), "error", began=False) == "lost"
    assert two.session(hold).live


def test_a_former_holder_can_end_nothing(ledger, one, two):
    hold = one.open()
    one.release(hold, resume=True)
    assert ledger.sessions.lose(hold.job.id, "late", token=hold.token, final=True).paused
    two.resume()
    assert ledger.sessions.lose(hold.job.id, "late", token=hold.token, final=True).live
    assert not one.release(hold).paused
    ledger.claims.leave(one.info)
    assert two.session(hold).worker == "two"


def test_one_that_is_not_durable_never_goes_back_to_its_saved_state(one, two, clock):
    hold = one.open(idle=2 * LEASE)
    one.release(hold, resume=True)
    two.resume()
    clock.advance(LEASE + 1)
    assert two.session(hold).state == "lost"


def test_a_state_that_lapsed_as_it_was_saved_is_no_pause(ledger, one):
    hold = one.open()
    draft = one.draft(hold.job.id)
    draft.abandon()
    session = ledger.sessions.release(hold.job.id, hold.token, saved=draft.id)
    assert (session.state, "took too long to save" in session.why) == ("lost", True)


def test_a_resume_outlasts_any_number_of_faults_and_cancels(ledger, one, two, clock):
    hold = one.open()
    one.release(hold)
    step = one.step(hold.job.id, TRUE)
    for _ in range(2 * ledger.connection.settings.max_tries):
        two.finish(two.restores.take(), "error", began=False, error="the store is away")
        assert "the store is away" in ledger.results.standing(step).waiting_for()
        clock.advance(20)
        two.beat()
        ledger.reaper.reap()
    ledger.admin.cancel(two.restores.fetch())
    clock.advance(20)
    ledger.reaper.reap()
    assert two.session(two.resume()).postponed is None
    assert two.steps.take().job.id == step


@pytest.mark.parametrize(("ending", "fatal"), [("denied", None), ("error", "it is damaged")])
def test_a_resume_that_can_never_succeed_ends_the_session(one, two, ending, fatal):
    hold = one.open()
    one.release(hold)
    step = one.step(hold.job.id, TRUE)
    two.finish(two.restores.take(), ending, began=False, error="it is damaged", ends_session=fatal)
    assert two.session(hold).why == "it could not be resumed: it is damaged"
    assert "it is damaged" in two.result(step).error


def test_closing_it_ends_its_resume_and_its_carried_jobs(ledger, one, two):
    hold = one.open()
    step = one.run(hold)
    saved = one.release(hold, resume=True).saved
    resume = two.restores.begin()
    assert not ledger.sessions.close(hold.job.id).paused
    assert (one.state(step.job.id), two.finish(resume)) == ("cancelled", "cancelled")
    assert (ledger.snapshots.existing([saved]), load(ledger)) == (set(), (0, 0, 0))


def test_a_copy_has_its_snapshots_processes_as_jobs_of_its_own(ledger, one, two):
    snapshot = one.draft(one.open().job.id, hidden=False).commit("ready")
    copy = two.ask(snapshot="ready")
    hold = two.restores.begin()
    process = CopiedProcess("the parent's", 7, "shell", (80, 24), {"role": "server"})
    two.finish(hold, copied=[process])
    first = hold.adoptable
    two.finish(hold, copied=[process])  # Its reply was lost.
    (listed,) = ledger.sessions.processes(copy)
    assert first == hold.adoptable == {listed.id: "the parent's"}
    assert (listed.pid, listed.tty, listed.labels) == (7, True, {"role": "server"})
    assert (hold.snapshot.id, two.session(hold).snapshot) == (snapshot.id, snapshot.id)

    claim = two.steps.begin()
    assert (claim.job.task_key, claim.spec().process.terminal) == ("the parent's", (80, 24))
    two.release(hold, resume=True)
    assert one.resume(running=["the parent's"]).adoptable == first
    one.finish(one.steps.begin(), stdout=b"done")
    assert one.result(listed.id).stdout == b"done"


@pytest.mark.usefixtures("repeatable")
def test_a_job_gives_a_worker_that_has_its_snapshot_one_chance(ledger, one, two):
    snapshot = one.draft(one.open().job.id, hidden=False).commit()
    one.says(snapshots=[snapshot.id])
    two.ask(snapshot=snapshot.id)
    job = two.restores.fetch()
    assert two.restores.claim(job) == "stale"
    ledger.messages.pass_on("two", "medium-saved", [job])
    two.restores.take()
    two.ask(snapshot=snapshot.id)
    one.restores.take()


@pytest.mark.parametrize("operation", [Pause(), TakeSnapshot()])
def test_a_worker_that_cannot_save_is_asked_to_do_neither(one, operation):
    one.says(saves=False)
    with pytest.raises(InvalidAction, match="a worker that cannot save it"):
        one.step(one.open().job.id, operation)


@pytest.mark.parametrize(
    ("state", "reason"),
    [
        ("closed", None),
        ("expired", "it was paused for 2592000 s"),
        ("lost", "it could not be resumed"),
    ],
)
def test_the_end_of_a_paused_session_is_audited(ledger, one, clock, state, reason):
    ledger.sessions.close(one.open().job.id)  # Its holder writes this one.
    one.release(hold := one.open(), resume=state == "lost")
    if state == "lost":
        one.finish(one.restores.take(), "denied", error="the caller's own text", began=False)
    elif state == "expired":
        clock.advance(30 * DAY + 1)
    for _ in range(2):
        ledger.sessions.close(hold.job.id)
    (event,) = ledger.audit.take("worker", None).events
    assert (event.event, event.session) == ("session_ended", hold.job.id)
    assert (event.session_state, event.reason) == (state, reason)
