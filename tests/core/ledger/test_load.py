"""Fairness, admission, and Redis staying bounded."""

import pytest

from goldcage import Action, Client, JobNotFound, Overloaded


@pytest.mark.parametrize("tenant", ["batcher", "another"])
def test_a_large_batch_does_not_starve_a_single_job(hand, tenant):
    action = Action.shell("batch")
    for _ in range(10_000 if tenant == "another" else 200):
        hand.submit(action, "batcher", "batch")
    hand.submit(Action.shell("single"), tenant, "waiting")
    assert "single" in [hand.echo() for _ in range(4)]


def test_a_tenant_gains_nothing_by_opening_many_lanes(hand):
    for number in range(20):
        hand.submit(Action.shell("greedy"), "greedy", f"lane{number}")
    for _ in range(20):
        hand.submit(Action.shell("modest"), "modest")
    assert [hand.echo() for _ in range(22)].count("modest") == 10


def test_a_waiting_caller_passes_its_own_clients_backlog(cage, hand):
    for _ in range(20):
        cage.submit(Action.shell("backlog"))
    with pytest.raises(TimeoutError):
        cage.run(Action.shell("waiting"), wait=0)
    assert "waiting" in [hand.echo() for _ in range(4)]


def test_a_full_queue_refuses_only_new_jobs_of_its_own_risk(redis_server, monkeypatch):
    monkeypatch.setenv("GOLDCAGE_MAX_QUEUED", "1")
    with Client(redis_server.url) as cage:
        first = cage.submit(Action.shell("true", key="first"))
        with pytest.raises(Overloaded, match="medium queue is full") as refusal:
            cage.submit(Action.shell("true"))
        assert refusal.value.retryable
        assert cage.submit(Action.shell("true", key="first")).id == first.id
        assert cage.submit(Action.shell("true", risk="high")).state() == "queued"


def test_new_jobs_are_refused_while_redis_still_has_room_to_drain(cage, hand, redis_server):
    redis_server.client.config_set("maxmemory", "12mb")
    jobs = []

    def fill():
        for _ in range(100):
            jobs.append(cage.submit(Action.shell("true", stdin=bytes(200_000))))

    with pytest.raises(Overloaded, match="past its share of Redis's memory"):
        fill()
    with pytest.raises(Overloaded):
        cage.submit(Action.shell("true", stdin=bytes(5 << 20)))
    assert redis_server.client.keys("goldcage:upload:*") == []
    assert len(jobs) > 10
    for job in jobs:
        hand.echo()
        assert job.state() == "succeeded"


def test_a_job_and_its_key_go_when_keep_ends(cage, hand, clock):
    job = cage.submit(Action.shell("true", keep=100, key="k"))
    clock.advance(500)  # Waiting does not count.
    hand.echo()
    clock.advance(90)
    assert job.state() == "succeeded"
    clock.advance(11)
    with pytest.raises(JobNotFound):
        job.state()
    assert cage.submit(Action.shell("other", key="k")).id != job.id


def test_a_late_repeat_of_a_submit_does_not_revive_a_removed_job(hand, ledger):
    action = Action.shell("true")
    job = hand.submit(action)
    hand.echo()
    ledger.admin.delete(job)
    hand.submit(action, id=job)
    assert hand.fetch() is None
