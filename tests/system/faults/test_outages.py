"""Redis is away for longer than a lease. That is no worker's death."""

import signal
from contextlib import contextmanager

import pytest

from goldcage import Action, Client
from goldcage_workers.process.drain import GIVING_UP, LAST_WORDS
from tests.support.redis_server import free_port
from tests.support.waiting import WAIT, until
from tests.system.faults.support import FILE_PIECE, LEASE, audited, check, endings, outlast, through
from tests.system.faults.witness import held, witnessed
from tests.workers.egress.support import Server

CALL = "import urllib.request; urllib.request.urlopen('http://127.0.0.1:{port}/{path}').read()\n"
ROOMY_LEASE = 2 * LEASE
"""For an action that is told to go on after the fault: a suspended one cannot hear."""


@contextmanager
def away(redis_server, how):
    (redis_server.pause if how == "paused" else redis_server.kill)()
    try:
        yield
    finally:
        (redis_server.resume if how == "paused" else redis_server.start)()


@pytest.fixture
def server(witness):
    with Server() as started:
        witness.allow(started.port)
        yield started


@pytest.mark.parametrize("how", ["paused", "restarted"])
def test_sessions_actions_and_results_live(server, fleet, cage, witness, redis_server, how):
    port = free_port()
    fleet.start_control()
    fleet.start_worker(slots=3, lease=ROOMY_LEASE, port=port)
    sessions = [cage.session(profile=profile, wait=WAIT) for profile in (None, "outside")]
    for session in sessions:
        session.run(Action.python("x = 6"), WAIT)
    step = sessions[0].submit(held("step", "x * 7"))
    finishing = cage.submit(
        held("ends", "open('f', 'w').write(run)", outputs=["f"], repeatable=False)
    )
    online = cage.submit(
        held("online", CALL.format(port=server.port, path="after"), repeatable=False)
    )
    offline = cage.submit(held("offline"))
    runs = {name: witness.next_run(name) for name in ("step", "ends", "online", "offline")}

    with away(redis_server, how):
        witness.tell(runs["ends"])
        until(lambda: runs["online"].suspended, "the lease to run out")
        until(lambda: check(port, "/readyz")[0] == 503, "the worker to say so")
        outlast(LEASE / 2)
        assert not runs["offline"].suspended
        witness.tell(runs["step"])

    assert finishing.result(WAIT).files["f"] == runs["ends"].id.encode()
    until(lambda: not runs["online"].suspended, "the lease to be renewed")
    for name in ("online", "offline"):
        witness.tell(runs[name])
    for job in (finishing, online, offline, step):
        assert endings(job.result(WAIT)) == ["succeeded"]
        assert audited(fleet, job.id)[-1]["status"] == "succeeded"
    assert online.result().timings.suspended > 0 == offline.result().timings.suspended
    assert [each.path for each in server.seen] == ["/after"]
    for session in sessions:
        assert session.run(Action.python("x * 7"), WAIT).value == "42"
        session.close()


def test_time_spent_suspended_does_not_count_toward_the_timeout(fleet, cage, witness, redis_server):
    timeout = 3 * LEASE
    fleet.start_worker(lease=LEASE)
    jobs = [
        cage.submit(witnessed(name, "told()", repeatable=False, timeout=timeout))
        for name in ("punctual", "late")
    ]
    run, _ = witness.next_run("punctual"), witness.next_run("late")

    with away(redis_server, "restarted"):
        outlast(timeout + 6)  # Past the watchdog's own deadline too.

    until(lambda: not run.suspended, "the lease to be renewed")
    witness.tell(run)
    assert [job.result(WAIT).status for job in jobs] == ["succeeded", "timed_out"]


def test_a_drain_holds_a_finished_result_until_redis_is_back(
    fleet, cage, witness, proxy, redis_server
):
    worker = fleet.start_worker(env=through(proxy), lease=LEASE, grace=0)
    job = cage.submit(held("job", "open('f', 'w').write('kept')", outputs=["f"], repeatable=False))
    other = cage.submit(held("other"))
    run, other_run = witness.next_run("job"), witness.next_run("other")
    upload = proxy.hold_reply(FILE_PIECE)  # It shows that the action has ended.
    witness.tell(run)
    upload.wait()

    with away(redis_server, "restarted"):
        proxy.reset()
        worker.wait_for("cannot renew leases")
        worker.signal(signal.SIGTERM)
        until(lambda: not other_run.alive, "the grace to end")
        outlast(LAST_WORDS + GIVING_UP + 1)

    assert job.result(WAIT).files["f"] == b"kept"
    assert (worker.process.wait(WAIT), other.state()) == (0, "queued")


@pytest.mark.parametrize("fault", ["cut off", "frozen"])
def test_an_action_has_no_effect_once_it_is_lost(server, fleet, witness, proxy, fault):
    """Redis is there, so the job is taken from the worker. Its action had a request on the way."""
    fleet.start_control()
    worker = fleet.start_worker(env=through(proxy), lease=ROOMY_LEASE)
    with Client(fleet.url) as cage:
        call = CALL.format(port=server.port, path="")
        job = cage.submit(held("job", f"while True:\n  {call}  time.sleep(0.1)", repeatable=False))
        run = witness.next_run("job")
        if fault == "frozen":
            worker.signal(signal.SIGSTOP)
        else:
            proxy.cut()
        witness.tell(run)

        assert job.result(WAIT).status == "lost"
    until(lambda: run.suspended, "the sandbox to be suspended")
    # A worker that runs may have cleared one request just before the lease ended.
    most_seen = 0 if fault == "frozen" else len(server.seen) + 1
    proxy.mend()
    worker.signal(signal.SIGCONT)

    worker.wait_for("attempt superseded; its result is dropped")
    until(lambda: not run.alive, "the suspended sandbox to be killed")
    assert len(server.seen) <= most_seen
    assert witness.runs() == [run]


def test_a_killed_worker_leaves_a_record_of_what_its_actions_reached(server, fleet, cage, witness):
    worker = fleet.start_worker()
    calls = CALL.format(port=server.port, path="") * 2
    job = cage.submit(witnessed("job", calls + "told()", repeatable=False))
    session = cage.session(profile="outside", wait=WAIT)
    session.submit(Action.python(calls + "import time; time.sleep(999)"))
    until(lambda: len(server.seen) == 4, "the requests")

    worker.kill()

    for job_id in (job.id, session.id):
        (entry,) = [each for each in audited(fleet, job_id) if each["event"] == "egress"]
        (decision,) = entry["egress"]
        assert (decision["host"], decision["port"]) == ("127.0.0.1", server.port)
