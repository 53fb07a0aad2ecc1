"""A session's steps: their order, and what they may ask for."""

import pytest

from goldcage import Action, InvalidAction, KeyConflict, Overloaded, Risk, Status
from goldcage_core.contract.operations import Read
from goldcage_core.contract.session import SessionOptions
from goldcage_core.ledger.records import Report
from goldcage_core.ledger.sessions.records import MAX_STEPS
from goldcage_core.policy import Policy
from tests.support.by_hand import Hand, Holder

POLICY = Policy.model_validate(
    {
        "profiles": {
            "small": {"max_memory_mb": 128, "max_lifetime": 60},
            "once": {"max_lifetime": 0},
        },
        "rules": [
            {"text": "ptrace", "min_risk": "high"},
            {"text": "/etc/shadow", "deny": True},
            {"labels": "careful", "kinds": "python", "deny": True},
        ],
    }
)


@pytest.fixture
def holder(ledger):
    return Holder(ledger, policy=POLICY)


@pytest.fixture
def session(holder):
    return holder.open(memory_mb=256, labels=["careful"]).job.id


def test_steps_come_one_at_a_time_in_order_whoever_sent_them(holder, ledger, clock):
    session = holder.ask()
    holder.step(session, Action.shell("one", delay=5), lane="x")
    holder.finish(holder.begin())
    last = holder.step(session, Action.shell("two"), lane="waiting")
    assert holder.steps.fetch() is None
    clock.advance(6)
    ledger.reaper.reap()
    first = holder.steps.begin()
    assert (holder.steps.fetch(), holder.fetch()) == (None, None)
    assert "an earlier step" in ledger.results.standing(last).waiting_for()
    assert [holder.echo(first), holder.steps.echo()] == ["one", "two"]


def test_a_cancelled_or_expired_step_lets_the_next_go(holder, ledger, session, clock):
    first = holder.step(session, Action.shell("one"))
    late = holder.step(session, Action.shell("two", queue_timeout=5))
    holder.step(session, Action.shell("three"))
    clock.advance(6)
    ledger.reaper.reap()
    ledger.admin.cancel(first)
    assert (holder.steps.echo(), holder.state(late)) == ("three", "expired")


def test_only_the_worker_with_the_sandbox_can_claim_a_step(holder, ledger, session):
    step = holder.step(session, Action.shell("true"))
    for other in (Hand(ledger, "other"), Hand(ledger, "other", holder.steps.info.queue)):
        assert other.claim(step) == "stale"
    assert holder.steps.claim(step, room_mb=1).job.id == step


def test_a_pause_holds_steps_and_does_not_count_as_idleness(holder, ledger, clock):
    session = holder.open(idle=10).job.id
    step = holder.step(session, Action.shell("one"))
    ledger.admin.pause(Risk.MEDIUM)
    clock.advance(20)
    ledger.reaper.reap()
    assert holder.steps.fetch() is None
    assert "paused" in ledger.results.standing(step).waiting_for()
    ledger.admin.pause(Risk.MEDIUM, False)
    assert holder.steps.echo() == "one"


def test_a_step_has_its_sessions_terms_and_gives_back_a_value_and_figures(holder, session):
    step = holder.step(session, Action.shell("true", risk="low", labels={"step": "1"}))
    claim = holder.steps.begin()
    assert (claim.spec().risk, claim.spec().memory_mb) == ("medium", 256)
    large = bytes(range(256)) * 5000
    figures = [claim.file(0, [b"small"]), claim.file(1, [large])]
    claim.finish(Status.SUCCEEDED, Report(value="42", figures=figures), began=True)
    result = holder.result(step)
    assert (result.session, result.value, result.figures) == (session, "42", (b"small", large))
    assert result.labels == {"careful": "", "step": "1"}
    assert result.reasons == ["its session runs at medium"]


@pytest.mark.parametrize(
    ("action", "cause"),
    [
        (Action.shell("true", risk="high"), "risk: a step cannot change"),
        (Action.shell("true", image="other"), "image: a step cannot change"),
        (Action.shell("true", profile="small"), "profile: a step cannot change"),
        (Action.shell("true", memory_mb=1024), "memory_mb: .* which is 256"),
        (Action.shell("true", cpus=2), "cpus: a step cannot change"),
        (Action.shell("true", disk_mb=5), "disk_mb: a step cannot change"),
        (Action.wasm(b"\0asm"), "wasm: a session runs"),
        (Action.shell("ptrace"), "rule 1 needs high, but the session runs at medium"),
        (Action.command(["cat", "/etc/shadow"]), "denied by rule 2"),
        (Action.python("1"), "denied by rule 3"),
        ("print(1)", "expected an Action"),
    ],
)
def test_a_step_that_does_not_fit_is_refused(holder, ledger, session, action, cause):
    with pytest.raises(InvalidAction, match=cause):
        holder.step(session, action)
    assert ledger.sessions.get(session).steps == 0


def test_a_step_that_the_workers_policy_raises_is_denied_not_moved(holder, ledger, session):
    holder.step(session, Action.shell("true"))
    claim, up = holder.steps.take(), (Risk.HIGH, "high")
    assert claim.finish(Status.DENIED, Report(), began=False, error="raised", move=up) == "denied"
    assert ledger.sessions.get(session).state == "open"


def test_a_profiles_ceilings_hold_a_session(holder, ledger):
    record = ledger.sessions.get(holder.ask(profile="small"))
    assert (record.memory_mb, record.lifetime) == (128, 60_000)
    with pytest.raises(InvalidAction, match="lifetime: profile 'small' allows 60 at most"):
        holder.ask(profile="small", lifetime=61)
    with pytest.raises(InvalidAction, match="'once' allows no sessions"):
        holder.ask(profile="once")


def test_a_key_does_not_stand_for_a_step_of_another_session(holder, ledger):
    one, two, keyed = holder.open().job.id, holder.open().job.id, Action.shell("true", key="k")
    step = holder.step(one, keyed)
    ledger.sessions.close(one)
    assert holder.step(one, keyed) == step
    with pytest.raises(KeyConflict):
        holder.step(two, keyed)


def test_unfinished_steps_have_a_limit(holder, session):
    for _ in range(MAX_STEPS):
        holder.step(session, Action.shell("true"))
    with pytest.raises(Overloaded, match="256 unfinished steps"):
        holder.step(session, Action.shell("true"))
    holder.steps.echo()
    assert holder.step(session, Action.shell("true"))


def test_an_operator_cannot_retry_a_sessions_jobs(holder, ledger, session):
    step = holder.step(session, Action.shell("true"))
    holder.steps.echo()
    with pytest.raises(InvalidAction, match=f"is a step of session {session}"):
        ledger.retry(step, POLICY)
    with pytest.raises(InvalidAction, match="opens a session"):
        ledger.retry(session, POLICY)


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"idle": 0}, "idle: "),
        ({"lifetime": 10**7}, "lifetime: "),
        ({"idle": True}, "idle: must be a number"),
        ({"memory_mb": 1}, "memory_mb: "),
        ({"risk": "hihg"}, "risk: .*high"),
        ({"env": {"A=": "1"}}, "env: "),
        ({"lifetme": 5}, "lifetime"),
    ],
)
def test_bad_options_are_named(given, cause):
    with pytest.raises(InvalidAction, match=cause):
        SessionOptions.of(**given)


@pytest.mark.parametrize("path", ["", "a\0b", "x" * 5000, 7, b"bytes", "\udc80"])
def test_a_bad_path_is_named(path):
    with pytest.raises(InvalidAction, match=r"^path: "):
        Read.of(path)


def test_a_result_says_which_limits_its_profile_lowered(holder):
    lowered, plain = holder.open(profile="small").job.id, holder.open().job.id
    assert holder.result(lowered).lowered_limits == {"memory_mb": 128}
    assert holder.result(plain).lowered_limits == {}
