"""Snapshots and pauses, as a worker makes and restores them."""

from urllib.request import urlopen

import pytest

from goldcage import GoldcageError, SessionEnded
from goldcage_infra.control.aws.demand import Demand, Group
from tests.support.collector import Collector, attributes
from tests.support.redis_server import free_port
from tests.support.remains import remains
from tests.support.waiting import WAIT, until
from tests.workers.egress.support import Server
from tests.workers.sessions.stored import events, paused, with_a_store
from tests.workers.sessions.support import FOREVER, RISKS, python, ran, shell

POLICY = "[tenants.small]\nmax_stored_mb = 1\n"


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    with with_a_store(RISKS[-1], tmp_path_factory.mktemp("pausing"), POLICY) as rig:
        rig.worker(lease=4)
        yield rig


def test_a_paused_session_leaves_its_worker_and_comes_back_whole(stored):
    with stored.session(env={"KEPT": "yes"}) as session:
        ran(session, python("x = 41; open('note', 'w').write('text')"))
        cat = session.start(shell("cat", timeout=FOREVER))
        first = stored.sandbox(session)
        session.pause()
        until(lambda: not remains(first), "its sandbox to be removed")
        assert (session.state(), session.info().paused) == ("open", True)

        assert ran(session, python("x + 1")).value == "42"
        assert ran(session, shell("cat note; echo $KEPT")).stdout == b"textyes\n"
        cat.write(b"still here")
        cat.close_stdin()
        assert (cat.result(WAIT).stdout, len(cat.result().attempts)) == (b"still here", 1)
        assert not session.info().memory_lost

    assert stored.audit(session)[-1]["session_state"] == "closed"
    (left,) = events(stored, session, event="session_left")
    assert left["session_state"] == "paused"
    (resumed,) = events(stored, session, event="began", resumes=True)
    assert resumed["snapshot"]
    of_cat = [(each["event"], "carried" in each) for each in events(stored, session, job_id=cat.id)]
    assert of_cat == [("began", False), ("carried", False), ("began", True), ("ended", True)]


def test_an_idle_session_is_paused_each_time_and_never_expires(stored):
    with stored.session(idle=0.2, on_idle="pause") as session:
        ran(session, python("x = 0"))
        for count in "12":
            paused(session)
            assert ran(session, python("x += 1; x")).value == count


def test_a_copy_has_its_parents_processes_as_jobs_of_its_own(stored):
    with stored.session(env={"A": "1", "B": "1"}) as parent:
        cat = parent.start(shell("cat", labels={"role": "echo"}, timeout=FOREVER))
        with parent.watch("."):
            snapshot = parent.snapshot()
        with stored.cage.session(snapshot=snapshot.id, env={"B": "2"}, wait=WAIT) as copy:
            assert ran(copy, shell("echo $A$B")).stdout == b"12\n"
            copy.pause()  # It is still found under its parent's key afterwards.
            later = copy.snapshot()
            (own,) = copy.processes()
            assert (own.pid, own.id != cat.id) == (cat.pid, True)
            own.write(b"copy")
            own.close_stdin()
            assert own.result(WAIT).stdout == b"copy"
        assert (later.parent, later.session) == (snapshot.id, copy.id)
        cat.write(b"parent")
        cat.close_stdin()
        assert cat.result(WAIT).stdout == b"parent"
    (taken,) = events(stored, parent, event="ended", op="snapshot")
    assert taken["snapshot"] == snapshot.id


def test_a_save_that_finds_no_room_leaves_the_session_as_it_was(stored):
    with stored.client(tenant="small") as cage, cage.session(**stored.terms, wait=WAIT) as session:
        ran(session, python("import os; x = os.urandom(4 << 20)"))
        cat = session.start(shell("cat", timeout=FOREVER))
        for call in (session.snapshot, session.pause):
            with pytest.raises(GoldcageError, match="lets it store"):
                call()
        assert (session.info().paused, cage.snapshots()) == (False, [])
        assert ran(session, python("len(x) >> 20")).value == "4"
        cat.write(b"whole")
        cat.close_stdin()
        assert cat.result(WAIT).stdout == b"whole"


def test_a_background_program_keeps_its_network_and_its_traffic_counts_once(tmp_path):
    with Server() as server:
        policy = f'[profiles.online]\nhosts = ["127.0.0.1:{server.port}"]\n'
        with with_a_store(RISKS[-1], tmp_path, policy) as rig:
            rig.worker()
            session = rig.session(profile="online")
            fetch = f"curl -fsS -o /dev/null http://127.0.0.1:{server.port}"
            process = session.start(shell(f"{fetch}; read go; {fetch}", timeout=FOREVER))
            until(lambda: server.seen, "its first request")
            session.pause()
            process.write(b"\n")
            assert process.result(WAIT).status == "succeeded"
            reached = ran(session, shell("true")).egress
            assert sum(each.connections for each in reached) == len(server.seen) == 2
            session.close()
            rig.audit(session)
            steps = sum(
                each.get("usage", {}).get("egress_bytes", 0) for each in events(rig, session)
            )
            assert steps == sum(each.bytes_sent + each.bytes_received for each in reached)


def test_an_operator_sees_a_pause_and_no_load_until_it_is_called(tmp_path):
    def hosts_short():
        queues = rig.ledger.admin.overview().queues
        (queue,) = (each for each in queues if each.risk == rig.risk)
        return Demand().metrics(0, queue, [], Group(2, 0, {}, frozenset()))["HostsShort"]

    def causes():
        return [attributes(span).get("goldcage.save.cause") for _, span in collector.spans()]

    with Collector() as collector, with_a_store(RISKS[-1], tmp_path) as rig:
        port = free_port()
        worker = rig.worker(port=port, env=collector.env)
        session = rig.session()
        session.start(shell("sleep 9999", timeout=FOREVER))
        session.pause()
        worker.wait_for("session left")
        with urlopen(f"http://127.0.0.1:{port}/metrics", timeout=WAIT) as reply:
            lines = reply.read().decode().splitlines()
        for name, label in [
            ("save_duration_seconds_count", 'cause="pause"'),
            ("ended_sessions_total", 'state="paused"'),
        ]:
            (line,) = (each for each in lines if name in each and label in each)
            assert float(line.split()[-1]) == 1
        worker.stop()
        assert "pause" in causes()

        assert hosts_short() == 0
        session.submit(python("1"))
        assert hosts_short() == 1


def test_a_damaged_saved_state_ends_its_session_and_is_never_used(tmp_path):
    with with_a_store(RISKS[-1], tmp_path) as rig:
        first = rig.worker()
        session = rig.session()
        session.pause()
        first.stop()
        for path in (tmp_path / "store").rglob("snapshot"):
            path.write_bytes(path.read_bytes()[:-1] + b"?!")
        rig.worker()
        result = session.run(python("1"), WAIT)
        assert result.status != "succeeded"
        assert "damaged" in result.error
        with pytest.raises(SessionEnded, match="damaged"):
            session.run(python("1"))
