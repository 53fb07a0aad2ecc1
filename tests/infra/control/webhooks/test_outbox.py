"""Leases and the schedule, with no receiver."""

import json
import random
from collections import Counter

from goldcage_core.ledger.webhooks.outbox import Shares
from goldcage_infra.control.webhooks.post import Undelivered
from goldcage_infra.control.webhooks.sender import next_delay

URL = "https://a.example.com/"


def test_a_lapsed_lease_passes_on_and_its_failure_counts_for_nothing(office, clock):
    office.allow("*.example.com")
    job_id, outbox = office.finished(URL), office.outbox
    (first,), _ = outbox.lease(600, Shares())
    assert outbox.lease(600, Shares())[0] == []
    clock.advance(600)
    (second,), _ = outbox.lease(600, Shares())
    outbox.settle(first, "too late")
    assert office.delivery(job_id).state == "pending"
    outbox.settle(second)
    outbox.settle(second)
    assert (office.delivery(job_id).state, office.delivery(job_id).tries) == ("delivered", 2)
    assert outbox.totals() == {"pending": 0, "delivered": 1, "failed": 0}


def test_a_later_releases_entry_is_left_for_it(office, redis_server):
    office.allow("*.example.com")
    name = f"goldcage:webhook:{office.finished(URL)}"
    redis_server.client.set(name, json.dumps({"version": 2}))
    assert office.outbox.lease(60, Shares())[0] == []
    assert json.loads(redis_server.client.get(name)) == {"version": 2}
    assert office.outbox.totals()["pending"] == 1


def test_the_tries_of_a_day_back_off_to_an_hour(office):
    office.allow("*.example.com")
    office.finished(URL)
    (notice,), _ = office.outbox.lease(60, Shares())
    delays = []
    while delay := next_delay(notice, Undelivered("no"), 86_400):
        delays.append(delay)
        later = {"tries": notice.tries + 1, "age": notice.age + max(1, round(delay * 1000))}
        notice = notice.model_copy(update=later)
    assert delays[:10] == sorted(delays[:10])
    assert 2700 <= max(delays) <= 3600
    assert round(sum(delays)) == 86_400
    greedy = Undelivered("no", retry_after=float("9" * 400))
    assert next_delay(notice.model_copy(update={"age": 0}), greedy, 86_400) == 3600


def test_any_order_of_events_keeps_the_shares_and_loses_nothing(office, clock, redis_server):
    office.allow("*.example.com")
    dice, outbox = random.Random(9), office.outbox
    shares = Shares(slots=7, per_tenant=4, per_receiver=2)
    owed, in_hand = set(), []

    def lease():
        in_hand.extend(outbox.lease(600, shares, in_hand)[0])
        assert len({each.id for each in in_hand}) == len(in_hand) <= 7
        assert max(Counter(each.tenant for each in in_hand).values(), default=0) <= 4
        assert max(Counter((e.tenant, e.receiver) for e in in_hand).values(), default=0) <= 2

    def settle(error=None, delay=None):
        notice = in_hand.pop(dice.randrange(len(in_hand)))
        outbox.settle(notice, error, delay)
        if delay is None:
            owed.remove(notice.id)

    for _ in range(500):
        roll = dice.random()
        if roll < 0.3:
            url = f"https://{dice.choice('abc')}.example.com/{dice.random()}"
            owed.add(office.finished(url, dice.choice("xyz")))
        elif roll < 0.6:
            lease()
        elif roll < 0.63:  # The sender dies.
            in_hand.clear()
            clock.advance(600)
        elif in_hand:
            settle(*dice.choice([(), ("no",), ("no", 0), ("no", 300)]))
        assert outbox.totals()["pending"] == len(owed)

    while in_hand:
        settle()
    clock.advance(600)
    while owed:
        lease()
        assert in_hand
        settle()
    assert redis_server.client.keys("goldcage:outbox:*") == []
    assert outbox.lease(600, shares) == ([], None)
