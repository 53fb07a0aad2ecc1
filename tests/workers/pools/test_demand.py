"""How many sandboxes the pool wants, for made-up requests on a made-up clock."""

from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from goldcage_workers.pools.demand import MEMORY_SECONDS, RESTING, Demand

LEAD = 0.25


def demand_of(size, usual="usual"):
    demand = Demand(size)
    demand.usual = usual
    return demand


def arrive(demand, shape, times):
    for now in times:
        demand.record(shape, now)
        demand.replaced(shape, LEAD)
    return now


def test_an_idle_large_host_keeps_few():
    assert demand_of(256).wanted(0) == {"usual": RESTING}


@pytest.mark.parametrize("rate", [2, 30, 400])
def test_a_steady_rate_gets_what_arrives_during_a_start(rate):
    demand = demand_of(256)
    # For long enough that the first guess at a start's time is forgotten.
    now = arrive(demand, "own", (n / rate for n in range(int(rate * (MEMORY_SECONDS + 20)))))
    assert rate * LEAD < demand.wanted(now)["own"] <= rate * LEAD + 2


def test_it_grows_for_a_burst_and_shrinks_to_the_trickle_that_follows():
    demand = demand_of(256)
    arrive(demand, "usual", [0] * 60)
    now = arrive(demand, "usual", range(10, int(MEMORY_SECONDS), 10))
    assert demand.wanted(now) == {"usual": 61}
    assert demand.next_change() == MEMORY_SECONDS
    assert demand.wanted(MEMORY_SECONDS) == {"usual": RESTING}


def test_a_small_need_is_met_beside_one_that_would_take_every_place():
    demand = demand_of(10)
    arrive(demand, "small", [0, 5])
    arrive(demand, "large", [6] * 30)
    assert demand.wanted(6) == {"small": 2, "large": 8}


def test_a_shape_is_forgotten_behind_many_other_requests():
    demand = demand_of(2)
    arrive(demand, "old", [0, 1])
    assert demand.wanted(arrive(demand, "new", range(2, 30))) == {"new": 2}


EVENTS = st.tuples(
    st.sampled_from(["record"] * 4 + ["replaced", "forget"]),
    st.sampled_from("abcu"),
    st.sampled_from([0, 0, 0.01, 0.3, 2, 100, 400]),
)


@given(st.integers(0, 12), st.lists(EVENTS, max_size=60), st.sampled_from([None, "u"]))
def test_any_history_fits_the_pool_and_fades(size, events, usual):
    demand, roomy, now, asked = demand_of(size, usual), demand_of(1000, usual), 0, []
    for verb, shape, seconds in events:
        before, changes = demand.wanted(now), demand.next_change()
        assert changes is None or changes > now
        now += seconds
        if changes is None or now < changes:
            assert demand.wanted(now) == before
        for each in demand, roomy:
            arguments = {"record": [now], "replaced": [seconds], "forget": []}[verb]
            getattr(each, verb)(shape, *arguments)
        if verb == "record":
            asked.append((shape, now))
        elif verb == "forget":
            asked = [request for request in asked if request[0] != shape]

        wanted, needed = demand.wanted(now), roomy.wanted(now)
        recent = Counter(name for name, at in asked if at + MEMORY_SECONDS > now)
        assert wanted.total() <= size
        assert wanted.total() >= min(size, RESTING) or not usual
        assert wanted <= needed
        for name, count in needed.items():
            assert count <= max(recent[name] + 1, RESTING * (name == usual))
            assert name == usual or (recent[name] and sum(n == name for n, _ in asked) > 1)
        if verb == "record" and shape in needed:
            assert needed[shape] > asked.count((shape, now))
            assert wanted[shape] or not size
    resting = Counter([usual] * min(size, RESTING) if usual else [])
    assert demand.wanted(now + MEMORY_SECONDS) == resting
    assert demand.next_change() is None
