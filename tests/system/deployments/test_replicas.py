"""GOLDCAGE_REPLICAS, and failovers behind one address."""

import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from goldcage import Action, Client, Unavailable
from goldcage_core.config.settings import Settings
from goldcage_core.contract.ids import new_id
from goldcage_core.ledger import Ledger
from goldcage_core.ledger.jobs.submissions import Submission
from goldcage_core.ledger.redis import replicas
from goldcage_core.ledger.webhooks.outbox import Outbox, Shares
from goldcage_core.policy import Policy
from goldcage_infra.cli.views.jobs import describe
from tests.support.by_hand import Hand
from tests.support.saving_by_hand import Saver
from tests.support.waiting import WAIT, until
from tests.system.faults.support import LONG_LEASE, call_of, endings, through
from tests.system.faults.witness import witnessed


@pytest.fixture
def careful(redis_server, monkeypatch):
    """A ledger that wants a replica, and soon gives up on it."""
    monkeypatch.setattr(replicas, "LONGEST_WAIT", 50)
    with Ledger(Settings.load(redis_url=redis_server.url, redis_patience=0, replicas=1)) as opened:
        yield opened


def test_an_accepted_job_is_on_the_replica(redis_server, start_redis, monkeypatch):
    replica = start_redis(replica_of=redis_server)
    monkeypatch.setenv("GOLDCAGE_REPLICAS", "1")
    with Client(redis_server.url) as cage:
        job = cage.submit(Action.python(""))

    redis_server.kill()
    replica.client.replicaof("NO", "ONE")

    with Client(replica.url) as cage:
        assert cage.job(job.id).state() == "queued"


def test_with_no_replica_nothing_is_accepted_or_begun(
    redis_server, start_redis, fleet, cage, witness, ledger, monkeypatch
):
    job = cage.submit(witnessed("job"))
    monkeypatch.setenv("GOLDCAGE_REPLICAS", "1")
    monkeypatch.setenv("GOLDCAGE_REDIS_PATIENCE", "0")

    with Client(redis_server.url) as careful, pytest.raises(Unavailable, match="0 of 1 replicas"):
        careful.submit(Action.python("", key="in-doubt"))
    monkeypatch.delenv("GOLDCAGE_REDIS_PATIENCE")
    fleet.start_worker()

    (worker,) = ledger.admin.workers()
    assert (worker.state, "0 of 1 replicas" in worker.problem) == ("broken", True)
    assert (job.state(), witness.runs()) == ("queued", [])
    start_redis(replica_of=redis_server)
    assert endings(job.result(WAIT)) == ["succeeded"]
    assert len(witness.runs()) == 1


def test_an_action_does_not_begin_until_the_replica_knows(
    redis_server, start_redis, fleet, cage, witness, proxy
):
    replica = start_redis(replica_of=redis_server)
    fleet.start_worker(env={"GOLDCAGE_REPLICAS": 1, **through(proxy)}, lease=LONG_LEASE)
    claim = proxy.hold_reply(call_of("claim", redis_server), b"claimed")
    job = cage.submit(witnessed("job", repeatable=False))
    claim.wait()
    replica.process.send_signal(signal.SIGSTOP)
    claim.release()

    def waits():
        return redis_server.client.info("commandstats")["cmdstat_wait"]["calls"]

    until(lambda: b'"began"' in redis_server.client.get(f"goldcage:job:{job.id}"), "its request")
    before = waits()
    until(lambda: waits() > before + 2, "the worker to ask again")
    assert witness.runs() == []
    replica.process.send_signal(signal.SIGCONT)
    assert endings(job.result(WAIT)) == ["succeeded"]


def test_a_failover_during_a_submit_does_not_lose_the_job(
    redis_server, start_redis, proxy, monkeypatch
):
    """The old primary takes the job alone. The new one's replica must not vouch for it."""
    heir = start_redis()
    start_redis(replica_of=heir)
    monkeypatch.setenv("GOLDCAGE_REPLICAS", "1")
    with Client(proxy.url) as cage, ThreadPoolExecutor(1) as threads:
        submit = threads.submit(cage.submit, Action.python(""))
        until(lambda: "cmdstat_wait" in redis_server.client.info("commandstats"), "the wait")

        proxy.target = heir.port
        redis_server.kill()

        assert submit.result(WAIT).state() == "queued"


def test_connections_leave_a_primary_that_was_demoted(redis_server, start_redis, proxy):
    """The address moves, as a DNS name does, and the old connections stay open."""
    heir = start_redis(replica_of=redis_server)
    with Client(proxy.url) as cage:
        before = cage.submit(Action.python(""))
        until(lambda: heir.client.exists(f"goldcage:job:{before.id}"), "the job to be copied")

        heir.client.replicaof("NO", "ONE")
        redis_server.client.replicaof("127.0.0.1", heir.port)
        proxy.target = heir.port

        after = cage.submit(Action.python(""))
        assert before.state() == after.state() == "queued"


def test_a_saved_state_is_on_the_replica_before_anything_relies_on_that(
    redis_server, start_redis, tmp_path
):
    (store := tmp_path / "store").mkdir()
    terms = {"redis_url": redis_server.url, "store": str(store), "redis_patience": 0}
    with (
        Ledger(Settings.load(**terms)) as alone,
        Ledger(Settings.load(**terms, replicas=1)) as careful,
    ):
        worker = Saver(alone, "one")
        hold = worker.open_saved(durable=True)
        worker.commit(hold, step := worker.run(hold))
        alone.connection.objects.put(freed := f"jobs/{'f' * 24}/snapshot", [b"pages"])
        redis_server.client.zadd("goldcage:sweep", {"f" * 24: 0})

        with pytest.raises(Unavailable, match="0 of 1 replicas"):
            careful.results.read_ahead([step.job.id])
        with pytest.raises(Unavailable, match="0 of 1 replicas"):
            careful.results.read(step.job.id)
        with pytest.raises(Unavailable, match="0 of 1 replicas"):
            careful.sweeper.sweep()
        assert b"".join(alone.connection.objects.get(freed)) == b"pages"

        start_redis(replica_of=redis_server)
        assert careful.results.read(step.job.id, patience=WAIT).result.status == "succeeded"
        assert careful.sweeper.sweep() == 1


def test_nobody_is_told_of_a_result_that_a_failover_could_undo(
    redis_server, start_redis, hand, careful
):
    job_id = hand.submit(Action.shell("true"))
    claim = hand.begin()
    claim.connection = careful.connection

    for call in (lambda: hand.finish(claim), lambda: careful.results.read(job_id)):
        with pytest.raises(Unavailable, match="0 of 1 replicas"):
            call()
    assert "timings" in describe(careful, job_id)  # The operator can still look at the job.

    start_redis(replica_of=redis_server)
    assert careful.results.read(job_id, patience=WAIT).result.status == "succeeded"


def test_a_webhook_waits_for_the_replica_and_spends_no_try_on_that(
    redis_server, start_redis, ledger, careful, monkeypatch
):
    action = Action.shell("true", webhook="https://hooks.example.com/")
    decision = Policy(tenants={"default": {"webhooks": ["hooks.example.com"]}}).decide(action)
    job_id = ledger.submit(action, decision, Submission(id=new_id(), tenant="default", lane="a")).id
    ledger.admin.cancel(job_id)
    outbox, shares = Outbox(careful.connection), Shares(slots=1, per_tenant=1, per_receiver=1)

    with pytest.raises(Unavailable, match="0 of 1 replicas"):
        outbox.lease(0, shares)
    start_redis(replica_of=redis_server)
    monkeypatch.setattr(replicas, "LONGEST_WAIT", round(1000 * WAIT))

    (notice,), _ = outbox.lease(0, shares)
    assert notice.tries == 1


def test_a_job_is_finished_and_read_when_redis_is_full(redis_server, start_redis, hand):
    start_redis(replica_of=redis_server)
    job_id = hand.submit(Action.shell("true"))
    claim = hand.begin()
    with Ledger(Settings.load(redis_url=redis_server.url, replicas=1)) as patient:
        claim.connection = patient.connection
        redis_server.client.config_set("maxmemory", 1)

        hand.finish(claim)

        assert patient.results.read(job_id).result.status == "succeeded"


def test_only_one_call_at_a_time_waits_for_a_missing_replica(
    redis_server, start_redis, hand, careful, monkeypatch
):
    monkeypatch.setattr(replicas, "MISSING_FOR", 10 * WAIT)
    with pytest.raises(Unavailable):
        careful.connection.check_replicas()
    monkeypatch.setattr(replicas, "LONGEST_WAIT", round(1000 * WAIT))
    with ThreadPoolExecutor(1) as threads:
        first = threads.submit(careful.connection.check_replicas)
        until(lambda: redis_server.client.info("clients")["blocked_clients"], "it to wait")

        with pytest.raises(Unavailable, match="0 of 1 replicas"):
            Hand(careful).submit(Action.shell("true"))

        assert not first.done()
        redis_server.client.client_kill_filter(_type="normal")
    start_redis(replica_of=redis_server)
    assert hand.state(Hand(careful).submit(Action.shell("true"), patience=WAIT)) == "queued"


def test_calls_that_wait_for_a_replica_hold_up_no_heartbeat(redis_server, proxy):
    settings = Settings.load(redis_url=proxy.url, redis_patience=0, replicas=1)
    with Ledger(settings, connections=1) as ledger, ThreadPoolExecutor(1) as threads:
        waiting = proxy.hold_reply(b"WAIT")
        submit = threads.submit(Hand(ledger).submit, Action.shell("true"))
        waiting.wait()

        assert Hand(ledger).beat() == {}

        assert not submit.done()
        waiting.release()
