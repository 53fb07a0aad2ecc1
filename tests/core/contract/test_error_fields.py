"""Errors carry their facts as fields, through a gateway and between processes."""

import json
import pickle

import pytest

from goldcage import Action, InvalidAction, JobNotFound, SessionEnded, WaitTimeout
from goldcage_core.contract.http import problems
from goldcage_core.errors import Overloaded
from goldcage_core.policy import Policy

POLICY = Policy.model_validate(
    {
        "profiles": {"tight": {"max_timeout": 2.5}, "strict": {"min_risk": "high"}},
        "rules": [{"name": "fetching", "text": ["curl"], "min_risk": "high"}],
    }
)


def through_a_gateway(error):
    return problems.to_error(json.loads(json.dumps(problems.from_error(error))))


def between_processes(error):
    return pickle.loads(pickle.dumps(error))


@pytest.mark.parametrize("carry", [through_a_gateway, between_processes])
@pytest.mark.parametrize(
    "error",
    [
        InvalidAction("too long", field="timeout", ceiling=2.5),
        InvalidAction("none is allowed", field="max_output", ceiling=0),
        InvalidAction("denied"),
        JobNotFound("gone", "a" * 24),
        WaitTimeout("late", "a" * 24, waited=0, reason="it is queued"),
        SessionEnded("it expired; open another", "expired", "a" * 24, summary="it expired"),
    ],
)
def test_the_fields_arrive(carry, error):
    arrived = carry(error)
    assert (type(arrived), str(arrived), vars(arrived)) == (type(error), str(error), vars(error))


def test_a_gateway_sends_only_the_public_message():
    error = Overloaded("Redis at redis://10.0.0.5 is full").publicly("Redis is full")
    assert "10.0.0.5" not in json.dumps(problems.from_error(error))
    assert str(through_a_gateway(error)) == "Redis is full"


def test_a_bad_option_is_named():
    with pytest.raises(InvalidAction) as refused:
        Action.python("", memory_mb="much")
    assert refused.value.field == "memory_mb"
    assert str(refused.value) == f"memory_mb: {refused.value.problem}"


def test_a_refusal_gives_the_ceiling():
    with pytest.raises(InvalidAction) as refused:
        POLICY.decide(Action.python("", profile="tight", timeout=9))
    assert (refused.value.field, refused.value.ceiling) == ("timeout", 2.5)


@pytest.mark.parametrize(
    ("script", "options", "cause"),
    [
        ("", {}, "the policy's default risk is medium"),
        ("", {"risk": "high"}, "the action asked for high"),
        ("", {"risk": "low", "profile": "strict"}, "profile 'strict' needs high"),
        ("curl x", {"risk": "medium"}, "rule 'fetching' needs high"),
    ],
)
def test_a_decision_gives_what_settled_its_risk(script, options, cause):
    assert POLICY.decide(Action.shell(script, **options)).risk_cause == cause
