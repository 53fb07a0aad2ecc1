"""Calls that share a round trip, and a run of their script, answer as they would singly."""

import json

import pytest

from goldcage import Action, GoldcageError
from goldcage_core.contract.ids import new_id
from goldcage_core.ledger.jobs.submissions import Submission
from goldcage_core.ledger.redis.arguments import GROUP, GROUP_BYTES
from tests.support.by_hand import POLICY


def submit_all(ledger, actions):
    submissions = [Submission(id=new_id(), tenant="default", lane="lane") for _ in actions]
    page = list(zip(actions, map(POLICY.decide, actions), submissions, strict=True))
    assert [receipt.id for receipt in ledger.submit_all(page)] == [
        submission.id for submission in submissions
    ]


def test_each_job_of_a_page_gets_its_own_inputs(ledger, hand):
    actions = [
        Action.shell(f"job {number}", files={f"f{n}": b"%d" % number for n in range(number % 4)})
        for number in range(2 * GROUP + 1)
    ]
    submit_all(ledger, actions)
    for action in actions:
        claim = hand.take()
        spec, read = claim.spec(), claim.inputs.read
        assert b"".join(read(spec.source)) == action.source
        assert {name: b"".join(read(part)) for name, part in spec.files.items()} == action.files


@pytest.mark.parametrize(
    ("jobs", "size", "runs"), [(GROUP, 1, 1), (GROUP + 1, 1, 2), (3, GROUP_BYTES, 3)]
)
def test_one_run_of_a_script_does_bounded_work(ledger, hand, redis_server, jobs, size, runs):
    hand.submit(Action.shell("true"))  # So that Redis has the script.
    redis_server.client.config_resetstat()
    submit_all(ledger, [Action.shell("true", stdin=bytes(size))] * jobs)
    assert redis_server.client.info("commandstats")["cmdstat_evalsha"]["calls"] == runs


def test_the_jobs_of_a_page_count_together_against_memory(ledger, hand, redis_server):
    record = json.loads(
        redis_server.client.get(f"goldcage:job:{hand.submit(Action.shell('true'))}")
    )
    redis_server.client.config_set("maxmemory", "100mb")
    terms = {"image": "base", "delay": 0, "max_queued": 9, "max_memory": 0.75}
    terms |= {"size": 0, "cost": 25 << 20, "store_size": 0}
    calls = [
        ({"job": record | {"id": new_id(), "tenant": tenant}, **terms}, ("spec", ""))
        for tenant in "abc"
    ]
    outcomes = [answer["outcome"] for (answer,) in ledger.connection.scripts("submit", calls)]
    assert outcomes == ["created", "created", "no_room"]


def test_text_that_is_not_unicode_raises_our_own_error(ledger):
    with pytest.raises(GoldcageError):
        ledger.connection.script("read", id="\ud800")
