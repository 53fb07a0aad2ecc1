"""The ledger tells an outage of Redis from a worker's death, by its own clock."""

import random

import pytest

from goldcage import Action
from goldcage_core.ledger.jobs import reaper
from goldcage_core.ledger.sessions.records import LOOK_AT_STEP
from goldcage_workers.settings import WorkerSettings
from tests.support import by_hand

LEASE = WorkerSettings().lease
RECOVERED_WITHIN = 20
pytestmark = pytest.mark.usefixtures("repeatable")


class Scene:
    """One worker on the default lease, with a session and an action that is unsafe to repeat."""

    def __init__(self, holder, clock):
        self.holder, self.ledger, self.clock = holder, holder.ledger, clock
        self.session = holder.open(idle=30)
        holder.submit(Action.shell("true", profile="online"))
        self.job = holder.begin()
        self.beat()

    def beat(self):
        return set(self.holder.beat(self.session, self.job).values())

    def states(self):
        session = self.ledger.sessions.get(self.session.job.id)
        return session.state, self.holder.state(self.job.job.id)

    def reap_for(self, seconds):
        for _ in range(round(seconds / reaper.INTERVAL)):
            self.clock.outage(reaper.INTERVAL)
            self.ledger.reaper.reap()


@pytest.fixture
def scene(holder, clock, monkeypatch):
    monkeypatch.setattr(by_hand, "LEASE", LEASE)
    return Scene(holder, clock)


@pytest.mark.parametrize("seconds", [9, 15, 60, 3600])
def test_nothing_lapses_in_an_outage_though_others_are_back_first(scene, seconds):
    scene.reap_for(2)
    scene.clock.outage(seconds)

    assert scene.states() == ("open", "running")
    scene.reap_for(6)  # As long as a worker takes to give up a connection that has gone silent.

    assert scene.beat() == {"ok"}
    assert scene.holder.finish(scene.job) == "succeeded"


def test_a_second_outage_is_not_shortened_by_the_first(scene):
    for back_for in (7, 0.5, 7):
        scene.clock.outage(60)
        scene.reap_for(back_for)
        assert scene.beat() == {"ok"}


def test_a_moment_in_which_only_a_client_got_through_does_not_end_the_outage(scene):
    for _ in range(2):
        scene.clock.outage(30)
        assert scene.states() == ("open", "running")
    assert scene.beat() == {"ok"}


@pytest.mark.parametrize("outage", [0, 60])
def test_a_dead_worker_is_found_out_in_time(scene, outage):
    scene.clock.outage(outage)
    scene.reap_for(LEASE + 1)
    assert scene.states() == ("lost", "lost")


def test_a_waiting_client_finds_out_that_the_only_worker_is_dead(scene):
    for _ in range(round(RECOVERED_WITHIN / LOOK_AT_STEP) - 1):
        scene.clock.outage(LOOK_AT_STEP)
        state, _ = scene.states()
    assert state == "lost"


def test_frequent_stalls_do_not_keep_a_dead_worker_alive(scene):
    for _ in range(5):
        scene.clock.outage(3)
        scene.reap_for(3)
    assert scene.states() == ("lost", "lost")


@pytest.mark.parametrize("seed", range(8))
def test_a_live_worker_survives_any_run_of_outages_and_a_dead_one_none(
    holder, clock, monkeypatch, seed
):
    monkeypatch.setattr(by_hand, "LEASE", LEASE)
    chance = random.Random(seed)
    holder.submit(Action.shell("true", profile="online"))
    claim, ledger = holder.begin(), holder.ledger
    holder.beat(claim)

    def serve(seconds):
        for _ in range(round(seconds / reaper.INTERVAL)):
            clock.outage(reaper.INTERVAL)
            ledger.reaper.reap()

    for _ in range(15):
        serve(chance.uniform(0, LEASE / 4))
        clock.outage(chance.choice((0.9, 1.4, 2, 9, 60)))
        serve(chance.uniform(0, 5.5))
        assert holder.beat(claim) == {claim.token: "ok"}

    serve(LEASE + 1)
    assert holder.state(claim.job.id) == "lost"
