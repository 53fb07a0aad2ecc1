"""Jobs that start from a snapshot, on real sandboxes."""

import pytest

from goldcage import InvalidAction, SnapshotNotFound
from goldcage_core.ledger.snapshots.drafts import key_of
from tests.support.doors import Door
from tests.support.waiting import WAIT, until
from tests.workers.egress.support import Server
from tests.workers.sessions.stored import with_a_store
from tests.workers.sessions.support import FOREVER, RISKS, python, ran, shell

pytestmark = pytest.mark.skipif(RISKS == ["low"], reason="bubblewrap keeps only files")

SERVER = "import http.server as h; h.test(h.SimpleHTTPRequestHandler, port=8000, bind='127.0.0.1')"
FETCH = """
import time, urllib.request
while True:
    try:
        print(urllib.request.urlopen('http://127.0.0.1:8000/kept').read().decode())
        break
    except OSError:
        time.sleep(0.05)
"""


@pytest.fixture(scope="module")
def server():
    with Server() as started:
        yield started


@pytest.fixture(scope="module")
def rig(tmp_path_factory, server):
    online = f'[profiles.online]\nhosts = ["127.0.0.1:{server.port}"]\n'
    with with_a_store(RISKS[-1], tmp_path_factory.mktemp("from-snapshots"), online) as made:
        made.worker(slots=2, warm=1)
        yield made


@pytest.fixture(scope="module")
def ready(rig):
    with rig.session(cwd="/work/app", env={"WHOSE": "parent"}, memory_mb=400) as session:
        ran(session, python("count = 41; open('kept', 'w').write('saved')"))
        session.start(python(SERVER, timeout=FOREVER))
        ran(session, python(FETCH))
        return session.snapshot("ready")


@pytest.fixture
def parent(rig):
    with rig.session() as session:
        yield session


def test_a_job_has_the_variables_files_processes_and_defaults(rig, ready):
    code = f"{FETCH}\nimport os; open('out', 'w').write(os.getcwd())\ncount, os.environ['WHOSE']"
    result = ran(rig.cage, python(code, snapshot="ready", outputs=["out"]))
    assert (result.value, result.stdout) == ("(41, 'parent')", b"saved\n")
    assert (dict(result.files), result.error) == ({"out": b"/work/app"}, None)
    assert (result.variables_lost, result.session) == (False, None)
    assert result.usage.cpu_seconds > 0


def test_an_action_brings_its_own_inputs_user_folder_and_variables(rig, ready):
    own = {"user": "root", "cwd": "sub", "env": {"WHOSE": "job"}, "files": {"in": "+"}}
    script = "echo $(id -u) $PWD $WHOSE $(cat ../kept in -)"
    result = ran(rig.cage, shell(script, snapshot=ready.id, stdin="!", **own))
    assert result.stdout == b"0 /work/app/sub job saved+!\n"


@pytest.mark.parametrize("transport", ["redis", "http"])
def test_the_jobs_of_a_map_share_nothing_that_they_write(rig, ready, transport):
    code = "import os; count += 1; open('kept', 'a').write('!'); count, open('kept').read()"
    actions = [python(code, snapshot=name) for name in ("ready", "nothing", ready.id)]
    with Door(rig.redis.url, transport) as door, type(rig.cage)(**door.way("default")) as cage:
        first, missing, last = cage.map(actions, WAIT)
        with pytest.raises(SnapshotNotFound):
            cage.submit(actions[1])
    assert first.value == last.value == "(42, 'saved!')"
    assert missing.status == "denied"
    assert "'nothing'" in missing.error


def test_a_job_has_its_snapshots_network_and_only_its_own_traffic(rig, server):
    fetch = f"urllib.request.urlopen('http://127.0.0.1:{server.port}').status"
    with rig.session(profile="online") as session:
        ran(session, python(f"import urllib.request; {fetch}"))
        result = ran(rig.cage, python(fetch, snapshot=session.snapshot().id))
    assert result.value == "200"
    assert [(each.allowed, each.connections) for each in result.egress] == [(True, 1)]
    assert result.usage.egress_bytes > 0


def test_a_retry_starts_from_the_snapshot_again(rig, ready):
    result = rig.cage.run(python("count += 1; print(count); 1 / 0", snapshot="ready", retries=1))
    assert (result.status, result.stdout, len(result.attempts)) == ("failed", b"42\n", 2)
    assert result.exception.name == "ZeroDivisionError"


def test_a_timeout_and_a_cancel_end_it_as_any_job(rig, ready):
    stubborn = "import signal; signal.signal(2, signal.SIG_IGN); print('began')\nwhile True: pass"
    late = rig.cage.run(python(stubborn, snapshot="ready", timeout=0.3), WAIT)
    assert (late.status, late.error, late.variables_lost) == ("timed_out", None, False)
    job = rig.cage.submit(python(stubborn, snapshot="ready", timeout=FOREVER))
    next(job.logs(follow=True))
    job.cancel()
    assert job.result(WAIT).status == "cancelled"


def test_a_job_keeps_the_snapshot_that_had_the_name_when_it_was_submitted(rig, parent):
    ran(parent, python("which = 'first'"))
    parent.snapshot("moving")
    action = python("which", snapshot="moving", key="once")
    first = ran(rig.cage, action)
    ran(parent, python("which = 'second'"))
    parent.snapshot("moving")
    assert ran(rig.cage, action).job_id == first.job_id
    replayed = rig.ledger.retry(first.job_id, rig.cage._backend.policy)
    assert rig.cage.job(replayed).result(WAIT).value == first.value == "'first'"
    assert ran(rig.cage, python("which", snapshot="moving")).value == "'second'"


def test_a_job_whose_snapshot_is_deleted_while_it_waits_never_runs(rig, parent):
    snapshot = parent.snapshot()
    rig.ledger.admin.pause(rig.risk)
    try:
        job = rig.cage.submit(shell("echo ran", snapshot=snapshot.id))
        rig.cage.delete_snapshot(snapshot.id)
    finally:
        rig.ledger.admin.pause(rig.risk, False)
    result = job.result(WAIT)
    assert (result.status, result.stdout) == ("denied", b"")
    assert "was deleted, or expired, while the job waited" in result.error


def test_what_cannot_start_from_it_is_refused(rig, ready, parent):
    action = shell("true", snapshot="ready")
    with pytest.raises(InvalidAction, match="a step runs in its session's sandbox"):
        parent.run(action, WAIT)
    (shared,) = rig.cage.map([action], WAIT, share_kernel=True)
    assert "leave share_kernel out" in shared.error
    with rig.client(tenant="other") as other, pytest.raises(SnapshotNotFound):
        other.submit(shell("true", snapshot=ready.id))


def test_the_workers_own_policy_judges_the_snapshot(rig, parent):
    ran(parent, shell("true", user="root"))
    action = shell("true", snapshot=parent.snapshot().id)
    before = rig.policy.read_text()
    rig.policy.write_text(f"root = false\n{before}")
    try:
        denied = until(lambda: rig.cage.run(action, WAIT).error, "the worker to read its policy")
    finally:
        rig.policy.write_text(before)
    assert "its session ran as another user, but the policy has root = false" in denied
    until(lambda: not rig.cage.run(action, WAIT).error, "the worker to read its policy")


def test_without_a_memory_image_a_job_has_the_files_and_says_so(tmp_path):
    with with_a_store("low", tmp_path) as rig:
        rig.worker()
        session = rig.session()
        ran(session, python("count = 1; open('kept', 'w').write('saved')"))
        result = ran(rig.cage, shell("cat kept", snapshot=session.snapshot().id))
    assert (result.stdout, result.variables_lost) == (b"saved", True)
    assert "without its variables and processes" in result.error


@pytest.mark.slow
def test_it_outlives_its_worker_is_then_kept_warm_and_is_never_run_from_damage(tmp_path):
    def copies(worker):
        (said,) = (each for each in rig.ledger.admin.workers() if each.id == worker.id)
        return [each["ready"] for each in said.pools if each.get("snapshot") in said.snapshots]

    with with_a_store(RISKS[-1], tmp_path) as rig:
        first = rig.worker(lease=5)
        with rig.session() as session:
            ran(session, python("count = 41"))
            whole, damaged = session.snapshot(), session.snapshot()
        code = "import time; count += 1; print(count); time.sleep(3)"
        job = rig.cage.submit(python(code, snapshot=whole.id))
        next(job.logs(follow=True))
        first.kill()
        (manifest,) = (tmp_path / "store").rglob(key_of(damaged.id))
        manifest.write_bytes(manifest.read_bytes()[:-1])

        second = rig.worker(warm=1, lease=10)
        result = job.result(WAIT)
        assert ([each.ending for each in result.attempts], result.stdout) == (
            ["lost", "succeeded"],
            b"42\n",
        )
        ran(rig.cage, python("count += 1", snapshot=whole.id))
        until(lambda: copies(second) == [1], "a warm copy")
        assert ran(rig.cage, python("count", snapshot=whole.id)).value == "41"

        result = rig.cage.run(shell("echo ran", snapshot=damaged.id), WAIT)
        assert (result.status, result.stdout) == ("error", b"")
        assert f"snapshot {damaged.id} is damaged" in result.error
