"""What an operator sees of sessions: the command line, metrics, traces and scaling."""

from urllib.request import urlopen

from goldcage_core.ledger.jobs.admin import QueueStanding
from goldcage_core.ledger.jobs.claims import WorkerInfo
from goldcage_infra.control.aws.demand import Demand, Group, surplus
from goldcage_workers.intake.headroom import Host
from goldcage_workers.settings import WorkerSettings
from tests.support.cli import Cli
from tests.support.collector import Collector, attributes
from tests.support.redis_server import free_port
from tests.support.waiting import WAIT, until
from tests.workers.sessions.support import python, ran


def test_an_operator_finds_a_session_and_closes_it(rig, tmp_path):
    def metrics():
        with urlopen(f"http://127.0.0.1:{port}/metrics", timeout=WAIT) as reply:
            lines = reply.read().decode().splitlines()
        return {line.partition("{")[0]: line.split()[-1] for line in lines if "session" in line}

    cli = Cli(tmp_path, GOLDCAGE_REDIS_URL=rig.fleet.url)
    with Collector() as collector:
        port = free_port()  # After the collector has its own.
        worker = rig.worker(port=port, env=collector.env)
        session = rig.session(labels={"note": "\x1b[2J"})
        step = ran(session, python("1"))
        (listed,) = cli.json("sessions", "--state", "Live")
        assert (listed["id"], listed["worker"], listed["steps"]) == (session.id, worker.id, 1)
        shown = cli("sessions", "show", session.id).stdout
        assert step.job_id.encode() in shown
        assert b"note=\\x1b[2J" in shown
        assert float(metrics()["goldcage_worker_sessions"]) == 1

        closed = cli("sessions", "close", "nonesuch", session.id, code=1)
        assert closed.stdout.decode() == f"{session.id} closed\n"
        assert b"no session 'nonesuch'" in closed.stderr
        rig.gone(session)
        until(lambda: "goldcage_worker_ended_sessions_total" in metrics(), "the end to count")

        def traced():
            spans = [span for _, span in collector.spans() if span.trace_id.hex() == step.trace_id]
            return session.id in [attributes(span).get("goldcage.session") for span in spans]

        until(traced, "the step's span")
        worker.stop()


def test_ten_sessions_fit_in_4_gb_and_leave_room_for_jobs():
    options, host = WorkerSettings(sessions=16), Host(3800, 2800, 9999)
    assert [bool(host.session_room(options, n, n * 512)) for n in (9, 10, 11)] == [1, 1, 0]
    assert host.room_mb(options, 512, sessions_mb=10**6) >= 2 * 512
    assert host.room_mb(options, 0, sessions_mb=10**6) is None
    assert host.session_room(options, 16, 256) == 0
    assert Host(3800, 400, 9999).session_room(options, 0, 0) == 0


def holder(host, sessions, room, busy=0):
    usual = {"queue": "medium", "runtime": "gvisor", "state": "ready", "slots": 4}
    return WorkerInfo(id=f"{host}-1-ab", sessions=sessions, session_room=room, busy=busy, **usual)


def test_sessions_are_load_and_their_hosts_are_released_last():
    group = Group(4, 1, {"i-a": True, "i-b": True}, frozenset({"i-a", "i-b"}))

    def load(workers, steps):
        sessions = sum(each.sessions for each in workers)
        idle = {"queued": 0, "delayed": 0, "oldest_wait": 0, "paused": False, "totals": {}}
        queue = QueueStanding(
            risk="medium", running=sessions, sessions=sessions, steps=steps, **idle
        )
        return Demand().metrics(0, queue, workers, group)["Load"]

    assert load([holder("i-a", 8, 8), holder("i-b", 0, 16)], steps=0) == 25
    assert load([holder("i-a", 8, 8), holder("i-b", 0, 16)], steps=99) == 100
    assert load([holder("i-a", 1, 0), holder("i-b", 1, 0)], steps=0) == 100
    assert surplus(group, [holder("i-a", 1, 9), holder("i-b", 0, 9, busy=4)]) == ["i-b"]
