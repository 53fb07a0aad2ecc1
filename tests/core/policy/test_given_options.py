"""An option that is given is honoured or refused, even if it has its default's value."""

import copy
import json
import pickle

import pytest
from hypothesis import given
from hypothesis import strategies as st

from goldcage import Action, Client, InvalidAction
from goldcage_core.contract.options import Options
from goldcage_core.ledger.content.packing import Packed
from goldcage_core.policy import Policy
from goldcage_workers.attempts.plan import judge
from goldcage_workers.runtimes.gvisor.runtime import Gvisor
from tests.support.doors import TRANSPORTS, Door

POLICY = """
[profiles.small]
image = "base"
max_timeout = 10
max_memory_mb = 64
max_cpus = 0.5
max_disk_mb = 64
max_output = 100
[profiles.charts]
image = "charts"
[profiles.online]
hosts = ["api.example.com"]
secrets.TOKEN = { from = "env:TOKEN", hosts = ["api.example.com"] }
"""
LAX = Policy(profiles={"small": {}})
LIMITS = {"timeout": 60, "memory_mb": 512, "cpus": 1, "disk_mb": 1024, "max_output": 1 << 20}
DEFAULTS = {name: field.default for name, field in Options.model_fields.items()}
COPIES = [
    copy.copy,
    copy.deepcopy,
    lambda action: pickle.loads(pickle.dumps(action)),
    lambda action: action.model_copy(),
    lambda action: Action.from_json(json.loads(json.dumps(action.to_json()))),
]


@pytest.fixture(params=TRANSPORTS)
def cage(redis_server, request, write, monkeypatch):
    monkeypatch.setenv("GOLDCAGE_POLICY", str(write(POLICY)))
    with Door(redis_server.url, request.param) as door, Client(**door.way()) as client:
        yield client


def test_a_limit_above_its_ceiling_is_refused_though_it_is_the_default(cage):
    for name, value in LIMITS.items():
        action = Action.shell("", profile="small", **{name: value})
        with pytest.raises(InvalidAction, match="at most") as refusal:
            cage.submit(action)
        assert refusal.value.field == name
        assert [each.status for each in cage.map([action])] == ["denied"]
    with pytest.raises(InvalidAction, match=r"memory_mb: .* 64 at most"):
        cage.submit(Action.shell("", profile="small", memory_mb=512, stdin=bytes(2 << 20)))
    with pytest.raises(InvalidAction, match=r"memory_mb: .* 64 at most"):
        cage.session(profile="small", memory_mb=512, wait=0)


def test_the_base_image_is_not_swapped_for_the_profiles(cage):
    with pytest.raises(InvalidAction, match="runs 'charts' only"):
        cage.submit(Action.shell("", profile="charts", image="base"))
    with pytest.raises(InvalidAction, match="runs 'charts' only"):
        cage.session(profile="charts", image="base", wait=0)
    with pytest.raises(InvalidAction, match="Wasm has no root file system"):
        cage.submit(Action.wasm(b"", image="base"))
    assert cage.submit(Action.shell("", profile="small", image="base"))


def test_the_command_line_tells_them_apart_too(cli, write):
    cli.env["GOLDCAGE_POLICY"] = str(write(POLICY))
    done = cli("run", "--profile", "small", "--memory-mb", "512", "--", "true", code=125)
    assert b"64 at most" in done.stderr
    rows = write('{"shell": "", "profile": "small", "cpus": 1}', "rows.jsonl")
    assert "line 1: cpus" in cli.refusal("batch", rows)


@given(st.sets(st.sampled_from(sorted(DEFAULTS))), st.lists(st.sampled_from(COPIES), max_size=3))
def test_copies_keep_what_was_given_and_the_digest_ignores_it(names, copies):
    options = {name: DEFAULTS[name] for name in names | {"retries"}}
    action = Action.shell("", **options)
    for each in copies:
        action = each(action)
    assert all(action.gives(name) == (name in names) for name in ("image", "keep", *LIMITS))
    assert (
        Packed(action, has_store=False).digest == Packed(Action.shell(""), has_store=False).digest
    )


def test_a_worker_tells_them_apart_whatever_the_producer_said(hand, load, monkeypatch):
    monkeypatch.setattr("tests.support.by_hand.POLICY", LAX)
    hand.submit(Action.shell("", profile="small", memory_mb=512))
    claim = hand.take()
    with pytest.raises(InvalidAction, match="64 at most"):
        judge(claim, claim.spec(), load(POLICY), Gvisor)
    assert hand.ledger.intake.action(claim.job.id).gives("memory_mb")

    hand.submit(Action.shell("", profile="small"))
    claim = hand.take()
    assert judge(claim, claim.spec(), load(POLICY), Gvisor)[1].memory_mb == 64


def test_the_memory_that_is_budgeted_is_the_memory_that_is_given(cage, hand):
    job = cage.submit(Action.shell("", profile="small"))
    claim = hand.claim(job.id, room_mb=64)
    assert claim.job.memory_mb == 64
    assert judge(claim, claim.spec(), LAX, Gvisor)[1].memory_mb == 64


@pytest.mark.parametrize("name", ["TOKEN", "https_proxy", "NO_PROXY", "SSL_CERT_FILE"])
def test_a_variable_that_the_proxy_would_replace_is_refused(load, name):
    decide = load(POLICY).decide
    with pytest.raises(InvalidAction, match=f"env: .*{name}.*leave it out"):
        decide(Action.shell("", profile="online", env={name: "mine"}))
    assert decide(Action.shell("", profile="small", env={name: "mine"}))


def test_a_variable_may_have_the_value_that_the_proxy_gives_it(load):
    env = {"NODE_USE_ENV_PROXY": "1", "https_proxy": "http://127.0.0.1:3128"}
    assert load(POLICY).decide(Action.shell("", profile="online", env=env))


def test_retry_on_is_refused_where_no_retries_were_asked_for():
    with pytest.raises(InvalidAction, match=r"retry_on: .*give retries too"):
        Action.shell("", retry_on=["failed"])
    assert Action.shell("", retry_on=["failed"], retries=0)
    assert Action.from_json({"shell": "", "retry_on": ["failed"]}).retry_on == ("failed",)
