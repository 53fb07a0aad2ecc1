"""A session's processes in the ledger: beside the steps, judged as they are, and ended with it."""

import json
import threading
from contextlib import closing

import pytest

from goldcage import Action, GoldcageError, InvalidAction, KeyConflict, Overloaded, SessionNotFound
from goldcage_core.contract.inbox import Inbox
from goldcage_core.contract.operations import Start, Watch
from goldcage_core.contract.processes import MAX_RUNNING
from goldcage_core.ledger.content.log import entry
from goldcage_core.ledger.jobs.summaries import summarize
from goldcage_core.ledger.redis.listener import Listener
from goldcage_core.policy import Policy
from tests.support.by_hand import LEASE, Holder
from tests.support.storage import archive_all
from tests.support.waiting import WAIT

POLICY = Policy.model_validate(
    {
        "profiles": {"brief": {"max_timeout": 100}, "briefer": {"max_timeout": 10}},
        "rules": [
            {"text": "/etc/shadow", "deny": True},
            {"labels": "quick", "above": {"timeout": 90}, "deny": True},
        ],
    }
)


@pytest.fixture
def holder(ledger):
    return Holder(ledger, policy=POLICY)


@pytest.fixture
def session(holder):
    return holder.open().job.id


def start(script="serve", terminal=None, **options):
    return Start(Action.shell(script, **options), terminal)


def running(holder, session, asked=None, pid=7):
    holder.step(session, asked or start())
    claim = holder.steps.take()
    assert claim.begin(repeatable=False, pid=pid) == "ok"
    return claim


def ending(holder, job_id):
    result = holder.result(job_id)
    return result.status, result.error


def test_steps_and_processes_never_wait_for_each_other(holder, ledger, session):
    holder.step(session, Action.shell("one"))
    long_step = holder.steps.begin()
    holder.step(session, Action.shell("two"))
    process = running(holder, session)
    assert (process.job.is_process, holder.steps.fetch()) == (True, None)
    assert [holder.echo(long_step), holder.steps.echo()] == ["one", "two"]
    assert (holder.state(process.job.id), ledger.sessions.get(session).steps) == ("running", 2)

    for _ in range(20):
        holder.step(session, start())
    step = holder.step(session, Action.shell("three"))
    assert step in [holder.steps.take().job.id for _ in range(4)]


def test_one_that_is_sent_early_waits_for_the_opening(holder):
    process = holder.step(holder.ask(), start())
    assert holder.steps.fetch() is None
    holder.finish(holder.begin())
    assert holder.steps.take().job.id == process


def test_its_starter_is_woken_with_its_pid_and_anyone_can_list_it(holder, ledger, session):
    woken = threading.Semaphore(0)
    with closing(Listener(ledger.connection)) as listener:
        job_id = holder.step(
            session, start(terminal=(80, 24), labels=["web"]), channel=listener.channel
        )
        listener.add(job_id, Inbox(woken.release))
        assert woken.acquire(timeout=WAIT)  # By the subscription itself.
        claim = holder.steps.take()
        assert ledger.sessions.processes(session) == []
        claim.begin(repeatable=False, pid=41)
        assert woken.acquire(timeout=WAIT)
    running(holder, session, Watch("."))
    (listed,) = ledger.sessions.processes(session, "default")
    assert (listed.id, listed.pid, listed.tty, listed.labels) == (job_id, 41, True, {"web": ""})
    with pytest.raises(SessionNotFound):
        ledger.sessions.processes(session, "another")
    holder.finish(claim)
    assert ledger.sessions.processes(session) == []


def test_an_archived_process_is_still_known_for_one(stored_or_not, clock):
    holder = Holder(ledger := stored_or_not)
    claim = running(holder, holder.open().job.id, start(terminal=(80, 24)))
    holder.finish(claim, stdout=b"x" * 100_000)
    archive_all(ledger, clock)
    summary = summarize(ledger.results.stub(claim.job.id))
    assert (summary.op, summary.pid, summary.tty) == ("start", 7, True)
    assert ledger.intake.action(claim.job.id).source == b"serve"


@pytest.mark.parametrize(
    ("asked", "words"),
    [
        (start("cat /etc/shadow"), "denied by rule 1"),
        (start(labels=["quick"]), "denied by rule 2"),
        (start(cpu_timeout=5), "^cpu_timeout: "),
        (start(retries=1), "^retries: "),
        (start(memory_mb=2048), "^memory_mb: "),
    ],
)
def test_the_policy_judges_it(holder, session, asked, words):
    with pytest.raises(InvalidAction, match=words):
        holder.step(session, asked)


def test_with_no_timeout_it_gets_its_profiles_ceiling(holder, ledger):
    def limits(profile, **options):
        job_id = holder.step(holder.open(profile=profile).job.id, start(**options))
        return ledger.results.standing(job_id).job.lowered_limits

    assert limits("brief") == {"timeout": 100}
    assert limits("briefer", labels=["quick"]) == {"timeout": 10}
    assert limits("brief", timeout=60, labels=["quick"]) == limits(None) == {}
    with pytest.raises(InvalidAction, match="allows 100 at most"):
        limits("brief", timeout=101)


def test_a_key_tells_it_from_a_step_and_from_another_process(holder, session):
    first = holder.step(session, start(key="k"))
    assert holder.step(session, start(key="k")) == first
    step = Action.shell("serve", key="k")
    for other in (step, start(key="k", terminal=(80, 24)), start(key="k", timeout=60)):
        with pytest.raises(KeyConflict):
            holder.step(session, other)


def test_a_full_session_of_them_leaves_room_in_a_small_redis(holder, session, redis_server):
    redis_server.client.config_set("maxmemory", "64mb")
    claims = [running(holder, session, Start(Action.python("1"))) for _ in range(MAX_RUNNING)]
    with pytest.raises(Overloaded, match=f"has {MAX_RUNNING} unfinished processes"):
        holder.step(session, start())
    holder.step(session, Action.shell("step"))
    holder.submit(Action.shell("job"))
    assert [holder.steps.echo(), holder.echo()] == ["step", "job"]

    claims[0].log(entry("stdout", bytes(200_000)) * 4)  # More than it reserved.
    holder.finish(claims[0])
    assert holder.result(claims[0].job.id).stdout == bytes(800_000)
    assert holder.state(holder.step(session, start())) == "queued"


@pytest.mark.parametrize(("options", "state"), [({}, "expired"), ({"timeout": 500}, "open")])
def test_only_one_with_a_timeout_keeps_the_session_from_idling(
    holder, ledger, clock, options, state
):
    session = holder.open(idle=10).job.id
    claim = running(holder, session, start(**options))
    clock.advance(11)
    assert ledger.sessions.get(session).state == state
    holder.finish(claim)
    clock.advance(9)
    assert ledger.sessions.get(session).state == state
    clock.advance(2)
    assert ledger.sessions.get(session).state == "expired"


def test_a_session_in_use_is_not_idle_until_a_heartbeat_says_otherwise(holder, ledger, clock):
    held = holder.open(idle=10)
    claims = {held.token: held.job.id}
    holder.heartbeat.beat(holder.info, claims, lease=LEASE, in_use=[held.token])
    clock.advance(30)
    assert holder.beat(held) == {held.token: "ok"}
    clock.advance(9)
    assert holder.beat(held) == {held.token: "ok"}
    clock.advance(2)
    assert ledger.sessions.get(held.job.id).state == "expired"


def test_a_close_ends_each_once_and_leaves_no_key(holder, ledger, session, redis_server):
    claim, queued = running(holder, session), holder.step(session, start())
    ledger.sessions.close(session)
    assert holder.beat(claim) == {claim.token: "cancelled"}
    holder.finish(claim, "lost")
    for job_id in (claim.job.id, queued):
        assert ending(holder, job_id) == ("cancelled", "its session was closed")
    assert not redis_server.client.keys("goldcage:session:*:*")


def test_a_dead_workers_processes_end_with_no_reaper(holder, session, clock):
    claim, queued = running(holder, session), holder.step(session, start(timeout=5))
    clock.advance(LEASE + 1)
    why = "its session was lost: its worker stopped renewing its lease"
    assert [ending(holder, claim.job.id), ending(holder, queued)] == [("lost", why), ("error", why)]


def rewrite(client, session, change):
    record = json.loads(client.get(name := f"goldcage:session:{session}"))
    change(record)
    client.set(name, json.dumps(record))


def test_a_session_of_an_earlier_worker_refuses_it(holder, session, redis_server):
    rewrite(redis_server.client, session, lambda record: record.pop("runs_processes"))
    with pytest.raises(GoldcageError, match=r"earlier Goldcage.*upgrade the workers"):
        holder.step(session, start())


def test_it_ends_even_if_an_earlier_client_closed_its_session(holder, session, redis_server):
    queued = holder.step(session, start())
    closed = {"state": "closed", "ended": redis_server.client.time()[0] * 1000}
    rewrite(redis_server.client, session, lambda record: record.update(closed))
    assert ending(holder, queued) == ("cancelled", "its session was closed")


def ended_by_an_earlier_release(holder, session, client):
    """Its scripts leave the session's record and its list of processes as they were."""
    job_id = holder.step(session, start(timeout=500))
    record = client.get(name := f"goldcage:session:{session}")
    holder.ledger.admin.cancel(job_id)
    client.set(name, record)
    client.zadd(f"{name}:processes", {job_id: 0})


def test_one_that_an_earlier_release_ended_gives_up_its_place(holder, session, redis_server):
    ended_by_an_earlier_release(holder, session, redis_server.client)
    for _ in range(MAX_RUNNING):
        holder.step(session, start())
    with pytest.raises(Overloaded):
        holder.step(session, start())


def test_nor_does_it_keep_its_session_from_idling(holder, ledger, redis_server, clock):
    held = holder.open(idle=10)
    claim = running(holder, session := held.job.id, start(timeout=500))
    ended_by_an_earlier_release(holder, session, redis_server.client)
    opened = ledger.sessions.get(session).active
    clock.advance(11)
    holder.beat(held)
    assert ledger.sessions.get(session).active >= opened + 11_000  # All that it would go by.
    clock.advance(11)
    assert ledger.sessions.get(session).state == "open"
    holder.finish(claim)
    clock.advance(11)
    assert ledger.sessions.get(session).state == "expired"


def test_a_lost_one_is_no_dead_letter_and_is_not_retried(holder, ledger, session):
    holder.finish(claim := running(holder, session), "lost")
    assert not ledger.results.stub(claim.job.id).dead
    with pytest.raises(InvalidAction, match="start it again in a session"):
        ledger.retry(claim.job.id, POLICY)
