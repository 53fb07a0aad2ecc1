"""Scripts that read or amend a record's text agree with those that decode it."""

import json
import random

import pytest
from dramatiq import Message

from goldcage import Action
from goldcage_core.contract.batches import Delivery
from goldcage_core.ledger.jobs.submissions import Entry, Submission
from tests.support.by_hand import POLICY

FIELDS = ("tenant", "keep", "bytes", "expires", "claimed", "mapped", "trace", "out_size", "token")
FIELDS += ('a"keep', 'a"tenant', "a\\", '"expires":1,"')
VALUES = ("1", "true", "other", '"keep":1', '"mapped":true', '","expires":1,"', "\\", '{"a":"b"}')
# They have `begin` and `deliver` decode the record.
DECODED = {"began": "", "dead": ""}
OWN = ("id", "digest", "trace", "labels", "seq", "bytes", "in_size", "input_bytes", "token")
TIMES = ("created", "ready", "finished", "expires", "claimed", "began", "ended")


def stored(redis, job_id):
    def once_each(fields):
        assert len(dict(fields)) == len(fields)
        return dict(fields)

    return json.loads(redis.get(f"goldcage:job:{job_id}"), object_pairs_hook=once_each)


def alike(record):
    """What two jobs of one action have in common."""
    if isinstance(record, list):
        return [alike(each) for each in record]
    if not isinstance(record, dict):
        return record
    return {
        name: name in OWN + TIMES or alike(value)
        for name, value in record.items()
        if value is not False
    }


def shuffle(redis, job_id, chance):
    """Stores the record with its fields in another order, as another server or release may."""

    def in_any_order(fields):
        return dict(chance.sample(fields, len(fields)))

    name = f"goldcage:job:{job_id}"
    record = json.loads(redis.get(name), object_pairs_hook=in_any_order)
    redis.set(name, json.dumps(record, separators=(",", ":")))


def course(hand, redis, clock, labels, chance):
    """Takes a job of a map through its life, and gives its record at each stage."""
    job_id = hand.submit(Action.shell("true", labels=labels, keep=100), "mine", index=0)
    claim = hand.take()
    shuffle(redis, job_id, chance)
    assert claim.begin(repeatable=True) == "ok"
    begun = stored(redis, job_id)
    assert begun["attempts"][0]["began"] >= begun["attempts"][0]["claimed"]
    assert claim.begin(repeatable=True) == "ok"
    assert stored(redis, job_id) == begun
    hand.finish(claim, stdout=b"said")
    shuffle(redis, job_id, chance)
    assert hand.result(job_id).stdout == b"said"

    clock.advance(1000)
    hand.ledger.batches.deliver("mine", None, [Delivery(id=job_id, index=0, brief=True)], 0)
    delivered = stored(redis, job_id)
    assert 1100_000 <= delivered["expires"] - delivered["finished"] < 1200_000
    assert delivered["labels"] == labels
    for name in ("expiry", "spare:mine"):
        assert redis.zscore(f"goldcage:{name}", job_id) == delivered["expires"]
    assert int(redis.hget("goldcage:spare:mine:sizes", job_id)) == delivered["bytes"]
    return alike(begun), alike(delivered)


@pytest.mark.parametrize("seed", range(3))
def test_no_label_passes_for_a_field_in_any_order(hand, redis_server, clock, seed):
    chance, redis = random.Random(seed), redis_server.client
    expected = course(hand, redis, clock, DECODED, chance)
    assert course(hand, redis, clock, {}, chance) == expected
    for _ in range(15):
        labels = {name: chance.choice(VALUES) for name in chance.sample(FIELDS, 4)}
        assert course(hand, redis, clock, labels, chance) == expected


@pytest.mark.parametrize("state", [None, 'vendor=a"}b'])
def test_a_held_jobs_message_has_its_trace(hand, ledger, redis_server, state):
    trace = {"traceparent": f"00-{'a' * 32}-{'b' * 16}-01"} | (
        {"tracestate": state} if state else {}
    )
    action = Action.shell("true", labels={"trace": '{"traceparent":"00"}'})
    ids = [f"{number:024x}" for number in range(3)]
    submissions = (Submission(id=each, tenant="default", lane="a") for each in ids)
    ledger.intake.submit(
        [Entry(action, POLICY.decide(action), each, trace) for each in submissions]
    )
    hand.take()
    for job_id in ids[1:]:
        message = Message.decode(redis_server.client.hget("goldcage:mq:medium.msgs", job_id))
        assert (message.args, message.message_id) == ((job_id,), job_id)
        assert message.kwargs == {"version": 1, "trace": trace}
        assert message.options == {"redis_message_id": job_id}
