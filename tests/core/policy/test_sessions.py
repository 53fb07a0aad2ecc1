"""What the policy makes of a session: its times, its rules, its steps and later edits."""

import asyncio

import pytest

from goldcage import Action, AsyncClient, Client, InvalidAction, WaitTimeout
from goldcage_core.contract.operations import List, Read, Write
from goldcage_core.policy import Policy
from goldcage_workers.attempts.plan import judge
from goldcage_workers.runtimes.gvisor.runtime import Gvisor
from goldcage_workers.sessions import grant
from goldcage_workers.sessions.grant import Grant
from tests.support.by_hand import Holder
from tests.support.doors import TRANSPORTS, Door

SMALL = "[profiles.small]\nmax_lifetime = 900\nmax_memory_mb = 64\n"
DAY = 86_400


@pytest.fixture(params=TRANSPORTS)
def way(redis_server, request, write, monkeypatch):
    monkeypatch.setenv("GOLDCAGE_POLICY", str(write(SMALL)))
    with Door(redis_server.url, request.param) as door:
        yield door.way()


def asked(cage, ledger, **options):
    """The record of a session that no worker opens."""
    with pytest.raises(WaitTimeout) as unopened:
        cage.session(**options, wait=0)
    return ledger.sessions.get(unopened.value.job_id)


def test_an_unsaid_lifetime_follows_idle(way, ledger):
    with Client(**way) as cage:
        for options, lifetime in [
            ({}, 3600),
            ({"idle": 5}, 3600),
            ({"idle": DAY}, DAY),
            ({"lifetime": 5}, 5),
            ({"profile": "small"}, 900),
            ({"profile": "small", "idle": 900}, 900),
        ]:
            assert asked(cage, ledger, **options).info().lifetime == lifetime

    async def main():
        async with AsyncClient(**way) as cage:
            with pytest.raises(WaitTimeout) as unopened:
                await cage.session(idle=DAY, wait=0)
        return unopened.value.job_id

    assert ledger.sessions.get(asyncio.run(main())).info().lifetime == DAY


def test_times_that_cannot_both_hold_are_refused(way):
    with Client(**way) as cage:
        for options, field, ceiling in [
            ({"idle": DAY, "lifetime": 3600}, "idle", None),
            ({"idle": 600, "lifetime": 599}, "idle", None),
            ({"profile": "small", "idle": 901}, "idle", 900),
            ({"profile": "small", "lifetime": 3600}, "lifetime", 900),
        ]:
            with pytest.raises(InvalidAction) as refusal:
                cage.session(**options, wait=0)
            assert (refusal.value.field, refusal.value.ceiling) == (field, ceiling)


def test_a_step_that_names_a_default_is_held_to_its_session(way, ledger):
    holder = Holder(ledger)
    ledger.connection.call(lambda redis: redis.sadd("goldcage:images", "charts"))
    unusual = {"memory_mb": 1024, "cpus": 2, "disk_mb": 64, "image": "charts"}
    with Client(**way) as cage:
        session = cage.attach(holder.ask(**unusual))
        for name, usual in {"memory_mb": 512, "cpus": 1, "disk_mb": 1024, "image": "base"}.items():
            with pytest.raises(InvalidAction, match=f"{name}: a step cannot change"):
                session.submit(Action.shell("", **{name: usual}))
        assert session.submit(Action.shell("", **unusual))
        assert session.submit(Action.shell(""))


def test_a_cell_may_set_what_python_and_the_loader_read(ledger):
    holder = Holder(ledger)
    env = {"PYTHONPATH": "lib", "PYTHONDONTWRITEBYTECODE": "1", "LD_LIBRARY_PATH": "lib"}
    assert holder.step(holder.ask(), Action.python("", env=env))


def test_a_session_is_budgeted_the_memory_that_it_gets(ledger, load):
    holder = Holder(ledger, policy=load(SMALL))
    assert holder.claim(holder.ask(profile="small"), room_mb=64).job.memory_mb == 64


@pytest.mark.parametrize("effect", [{"deny": True}, {"min_risk": "high"}])
@pytest.mark.parametrize(
    "condition",
    [
        {"text": ["write", "read", "list", "session"]},
        {"kinds": "command"},
        {"kinds": ["shell", "command", "wasm"]},
        {"kinds": ["python", "shell", "command"], "text": "write"},
        {"above": {"timeout": 30}},
    ],
)
def test_a_rule_about_what_runs_sees_only_actions(ledger, condition, effect):
    policy = Policy(rules=[condition | effect])
    holder = Holder(ledger, policy=policy)
    opening = holder.open()
    assert judge(opening, opening.spec(), policy, Gvisor)[0].risk == "medium"
    assert not Grant(policy, opening.spec(), "default", Gvisor.risk).withdrawn(policy.model_copy())
    for operation in Write.of("a", ""), Read.of("a"), List.of("."):
        holder.step(opening.job.id, operation)
        claim = holder.steps.begin()
        assert judge(claim, claim.spec(), policy, Gvisor)
        holder.finish(claim)
    with pytest.raises(InvalidAction, match="rule 1"):
        holder.step(opening.job.id, Action.command(["write", "a"]))


def test_an_action_cannot_pass_for_an_operation(hand):
    hand.submit(Action.command(["write", "a"]), op="write")
    claim = hand.take()
    with pytest.raises(InvalidAction, match="denied by rule 1"):
        judge(claim, claim.spec(), Policy(rules=[{"text": "write", "deny": True}]), Gvisor)


@pytest.mark.parametrize(
    "condition",
    [
        {"kinds": ["python", "shell", "command"]},
        {"tenants": "default"},
        {"profiles": "p"},
        {"images": "base"},
        {"labels": "pii"},
        {"network": True},
        {"secrets": False},
        {"above": {"memory_mb": 511}},
    ],
)
def test_any_other_rule_governs_a_sessions_opening(ledger, condition):
    def ask(**effect):
        policy = Policy(profiles={"p": {"hosts": "a.example"}}, rules=[condition | effect])
        return Holder(ledger, policy=policy).ask(profile="p", labels=["pii"])

    assert ledger.sessions.get(ask(min_risk="high")).risk == "high"
    with pytest.raises(InvalidAction, match="denied by rule 1"):
        ask(deny=True)


def granted(ledger, profile, **options):
    policy = Policy(profiles={"p": profile})
    spec = Holder(ledger, policy=policy).open(profile="p", **options).spec()
    return Grant(policy, spec, "default", Gvisor.risk)


def secret(*hosts, **more):
    return {"hosts": "*.example.com", "secrets": {"T": {"from": "env:T", "hosts": hosts} | more}}


@pytest.mark.parametrize(
    ("narrow", "wide"),
    [
        ({"hosts": "api.example.com"}, {"hosts": "*.example.com"}),
        ({"hosts": "*.api.example.com"}, {"hosts": "*.example.com"}),
        ({"hosts": "api.example.com:443"}, {"hosts": "api.example.com"}),
        ({"hosts": "a.example"}, {"hosts": ["a.example:80", "a.example:443", "a.example:8443"]}),
        (secret("api.example.com:443"), secret("*.example.com")),
        (secret("api.example.com"), secret("api.example.com", plain_http=True)),
        ({"max_memory_mb": 64}, {"max_memory_mb": 128}),
        ({"max_cpus": 0.5}, {}),
    ],
)
def test_a_wider_profile_keeps_its_sessions_and_a_narrower_one_ends_them(ledger, narrow, wide):
    assert granted(ledger, narrow).withdrawn(Policy(profiles={"p": wide})) is None
    assert "no longer allows" in granted(ledger, wide).withdrawn(Policy(profiles={"p": narrow}))


def test_a_session_outlives_an_edit_that_leaves_its_image_allowed(ledger):
    held = granted(ledger, {"image": "base"})
    assert held.withdrawn(Policy(profiles={"p": {}})) is None
    assert held.withdrawn(Policy(profiles={"p": {"image": "charts"}}))


def test_a_lowered_max_lifetime_holds_for_sessions_that_are_open(ledger, monkeypatch):
    held, edited = granted(ledger, {}), Policy(profiles={"p": {"max_lifetime": 1000}})
    assert held.withdrawn(edited) is None
    later = grant.monotonic() + 1000
    monkeypatch.setattr(grant, "monotonic", lambda: later)
    assert "max_lifetime" in held.withdrawn(edited)


@pytest.mark.parametrize("name", ["idle", "lifetime"])
def test_a_worker_refuses_a_time_that_only_its_own_ceiling_would_cut(ledger, load, name):
    holder = Holder(ledger, policy=Policy(profiles={"small": {}}))
    with pytest.raises(InvalidAction, match=f"{name}: .* 900 at most"):
        Grant(load(SMALL), holder.open(profile="small", **{name: DAY}).spec(), "a", Gvisor.risk)
    assert Grant(load(SMALL), holder.open(profile="small").spec(), "a", Gvisor.risk).lifetime == 900
