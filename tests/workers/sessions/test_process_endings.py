"""A process gets one final result, whatever becomes of its session, its worker or Redis."""

import signal

from goldcage import Action
from goldcage_core.contract import attach
from goldcage_workers.runtimes.host.cgroups import Cgroup
from tests.core.audit.support import entries
from tests.support.collector import Collector, attributes
from tests.support.waiting import SLOWNESS, WAIT, until
from tests.workers.sessions.attached import Peer, running, sent
from tests.workers.sessions.support import FOREVER, POLICY, RISKS, rigged, shell

SLEEP = Action.shell("echo began; sleep 9999")
LEASE = 4 * SLOWNESS


def ending(job):
    result = job.result(WAIT)
    assert len(result.attempts) == 1
    return result.status, result.error


def has_ended(rig, job):
    return any(
        (each["event"], each.get("job_id")) == ("ended", job.id) for each in entries(rig.folder)
    )


def test_a_dead_sandbox_loses_its_processes_and_tells_their_followers(shared):
    session = shared.session()
    jobs = [running(shared, session, SLEEP) for _ in range(3)]
    with Peer(shared, session, jobs[0]) as peer:
        peer.wait_for(b"began")
        Cgroup(shared.sandbox(session)).kill()
        assert {ending(job)[0] for job in jobs} == {"lost"}
        peer.wait_for(attach.Ended)
    assert (session.state(), jobs[0].result().stdout) == ("lost", b"began\n")
    assert shared.audit(session)[-1]["event"] == "session_ended"


def test_only_a_client_keeps_a_session_with_an_endless_process_from_idling(rig):
    rig.worker(lease=LEASE)
    job = running(rig, used := rig.session(idle=3 * SLOWNESS), SLEEP)
    with Peer(rig, used, job):
        status, error = ending(sent(rig, rig.session(idle=3 * SLOWNESS), SLEEP))
        assert (status, "it was idle for" in error) == ("timed_out", True)
        assert used.state() == "open"
    assert ending(job)[0] == "timed_out"


def test_the_workers_policy_wins_and_each_process_is_traced_and_counted(tmp_path):
    brief = '[profiles.brief]\nmin_risk = "low"\n'
    with Collector() as collector, rigged(RISKS[0], tmp_path, brief) as rig:
        rules = '[[rules]]\ntext = "/etc/shadow"\ndeny = true\n'
        rig.policy.write_text(f"{POLICY}{brief}max_timeout = 1\n{rules}")
        rig.worker(env=collector.env)
        with rig.session(profile="brief") as session:
            assert ending(sent(rig, session, SLEEP)) == ("timed_out", None)
            denied = sent(rig, session, Action.shell("cat /etc/shadow"))
            assert ending(denied) == ("denied", "denied by rule 1 of the policy")

        def traced():
            spans = (attributes(span) for _, span in collector.spans())
            return {each.get("goldcage.ending") for each in spans} >= {"timed_out", "denied"}

        until(traced, "both processes' spans")
        total = rig.ledger.usage.report().total
        assert (total.jobs, total.attempts) == (3, 3)


def test_it_outlasts_an_outage_and_a_drain_until_the_grace_ends(rig):
    worker = rig.worker(grace=FOREVER, sessions=1)
    session = rig.session()
    endless = running(rig, session, SLEEP)
    brief = running(rig, session, Action.shell("sleep 1; echo unheard"))
    rig.redis.kill()
    until(lambda: has_ended(rig, brief), "it to end while Redis is away")
    rig.redis.start()
    assert (ending(brief), brief.result().stdout) == (("succeeded", None), b"unheard\n")

    worker.signal(signal.SIGTERM)
    worker.wait_for("draining")
    step = session.submit(shell("until [ -e done ]; do sleep 0.02; done"))
    until(lambda: step.state() == "running", "the step to take the session's turn")
    assert ending(sent(rig, session, Action.shell("touch done")))[0] == "succeeded"
    assert (ending(step)[0], endless.state()) == ("succeeded", "running")
    worker.signal(signal.SIGTERM)
    assert worker.process.wait(WAIT) == 0
    assert ending(endless) == ("lost", "its session was lost: its worker was shut down")


def test_a_killed_worker_loses_it_with_what_it_wrote(rig):
    worker = rig.worker(lease=LEASE)
    job = running(rig, session := rig.session(), SLEEP)
    until(lambda: list(job.logs()), "its output to reach the ledger")
    rig.worker()  # With no worker left, the silence would at first count as an outage.
    worker.kill()
    assert (ending(job)[0], job.result().stdout, session.state()) == ("lost", b"began\n", "lost")


def test_its_ending_is_audited_before_its_sessions_though_a_follower_holds_it(rig):
    rig.worker()
    session = rig.session()
    job = running(rig, session, Action.shell("yes"))
    with Peer(rig, session, job, lossless=True) as peer:
        peer.wait_for(b"y")
        rig.redis.kill()  # So no cancel can reach the process, and only its session can end it.
        Cgroup(rig.sandbox(session)).kill()
        until(lambda: has_ended(rig, job), "it to end")
    rig.redis.start()
    events = [each["event"] for each in rig.audit(session)]
    assert (ending(job)[0], events[-2:]) == ("lost", ["ended", "session_ended"])
