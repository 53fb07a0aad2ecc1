"""What a snapshot fixes of an action, and how the policy judges the two together."""

import pytest

from goldcage import Action, GoldcageError, InvalidAction
from goldcage_core.contract.session import SessionOptions
from goldcage_core.ledger.jobs.queues import is_saved, no_pool, queue_for, saved_at
from goldcage_core.ledger.snapshots.binding import bound, judge
from goldcage_core.ledger.snapshots.records import SnapshotRecord
from goldcage_core.policy import Policy


def snapshot(**facts):
    usual = {"id": "s1", "tenant": "default", "session": "parent", "runtime": "gvisor"}
    usual |= {"risk": "medium", "image": "base", "memory": True}
    return SnapshotRecord(**usual | {"memory_mb": 512, "cpus": 1, "disk_mb": 1024} | facts)


def decide(record, policy=None, **options):
    action = bound(Action.python("x", snapshot="ready", **options), record)
    return action, judge(action, record, Policy.model_validate(policy or {}), "default")


def test_an_action_takes_its_snapshots_shape_and_keeps_the_name_that_it_gave():
    record = snapshot(image="charts", profile="net", memory_mb=900, user="root", cwd="/app")
    action, decision = decide(record, {"profiles": {"net": {"hosts": ["example.com"]}}})
    assert (action.image, action.profile, action.memory_mb) == ("charts", "net", 900)
    assert (action.user, action.cwd, action.snapshot) == ("root", "/app", "ready")
    assert (decision.snapshot, decision.repeatable) == ("s1", False)
    assert queue_for(action, decision) == "medium-saved[charts]"


def test_its_own_user_and_folder_stand_and_binding_twice_changes_nothing():
    record = snapshot(user="root", cwd="/app")
    action, _ = decide(record, user="sandbox", cwd="src")
    assert (action.user, action.cwd) == ("sandbox", "/app/src")
    assert bound(action, record) == action


def test_a_sessions_options_are_bound_alike():
    options = bound(SessionOptions.of(snapshot="ready", idle=5), snapshot(cpus=2, cwd="/app"))
    assert (options.cpus, options.cwd, options.idle) == (2, "/app", 5)
    with pytest.raises(InvalidAction, match="cpus: it cannot differ"):
        bound(SessionOptions.of(snapshot="ready", cpus=1), snapshot(cpus=2))


@pytest.mark.parametrize(
    ("name", "other"),
    {
        "image": "base",
        "profile": "net",
        "memory_mb": 513,
        "cpus": 2,
        "disk_mb": 1,
        "max_processes": 5,
    }.items(),
)
def test_what_it_fixes_may_be_repeated_but_not_changed(name, other):
    record = snapshot(image="charts")
    decide(record, **{name: getattr(record, name)})
    with pytest.raises(InvalidAction, match="cannot differ from the snapshot's") as refused:
        decide(record, **{name: other})
    assert refused.value.field == name


@pytest.mark.parametrize("asked", [None, "low", "medium", "high"])
def test_it_never_runs_at_a_lower_risk_than_it_was_taken_at(asked):
    decision = decide(snapshot(risk="high"), risk=asked)[1]
    assert (decision.risk, decision.reasons) == ("high", ["its snapshot was taken at high"])


def test_the_action_and_the_policy_may_raise_the_risk():
    assert decide(snapshot(), risk="high")[1].risk == "high"
    decision = decide(snapshot(), {"default_risk": "high"})[1]
    assert (decision.risk, decision.risk_cause) == ("high", "the policy's default risk is high")


def test_a_risk_of_a_later_release_is_not_guessed_at():
    with pytest.raises(GoldcageError, match="only a newer Goldcage knows"):
        decide(snapshot(risk="extreme"))


@pytest.mark.parametrize(
    ("facts", "profile", "cause"),
    [
        ({}, {"max_memory_mb": 256}, "memory_mb: profile 'p' allows 256 at most, not 512"),
        ({}, {"tenants": ["other"]}, "may not use 'p'"),
        ({}, {"image": "charts"}, "runs 'charts' only"),
        ({"profile": "gone"}, {}, "no profile 'gone'"),
        ({"other_user": True}, {"root": False}, "ran as another user, but profile 'p' has root"),
        ({"image": "app", "own_image": True}, {"image": "app"}, "only the operator's images"),
        ({"image": "app", "own_image": True}, {"tools": ["python3"]}, "only the operator's images"),
    ],
)
def test_a_policy_that_has_changed_since_refuses_it(facts, profile, cause):
    with pytest.raises(InvalidAction, match=f"no longer allows snapshot s1 .*{cause}") as refused:
        decide(snapshot(**{"profile": "p"} | facts), {"profiles": {"p": profile}})
    assert (refused.value.field, refused.value.ceiling) == ("snapshot", None)


def test_the_actions_own_limits_still_come_down_to_a_ceiling():
    policy = {"profiles": {"p": {"max_timeout": 5}}}
    assert decide(snapshot(profile="p"), policy)[1].limits == {"timeout": 5}


def test_a_tenants_image_counts_as_those_that_it_was_made_from():
    record = snapshot(image="app", own_image=True, bases=["risky"])
    action, decision = decide(record, {"rules": [{"images": "risky", "min_risk": "high"}]})
    assert queue_for(action, decision) == "high-saved"


def test_wasm_takes_no_snapshot():
    with pytest.raises(InvalidAction, match="but not Wasm"):
        Action.wasm(b"", snapshot="ready")


def test_a_saved_queue_is_known_by_its_name_and_says_what_it_waits_for():
    assert all(map(is_saved, ["low-saved", "high-saved[a@b]"]))
    assert not any(map(is_saved, ["medium[x-saved]", "medium@host-saved", "medium-own"]))
    assert saved_at("high", "medium-saved[a-b]") == "high-saved[a-b]"
    assert "GOLDCAGE_STORE" in no_pool("medium", "medium-saved")
