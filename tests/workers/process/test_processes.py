"""A worker of several processes, which to its operator is one."""

import json
import signal
import urllib.error
import urllib.request

import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

from goldcage import Action
from goldcage_core.config.settings import Settings
from goldcage_core.ledger.jobs.claims import WorkerInfo
from goldcage_core.ledger.jobs.whole_workers import whole_workers
from goldcage_infra.embedded import fleet as embedded
from goldcage_workers import settings
from goldcage_workers.intake.headroom import Host
from goldcage_workers.process.channel import Failed
from goldcage_workers.process.children import Child
from goldcage_workers.process.combined import Combined
from goldcage_workers.process.parent import parts
from goldcage_workers.runtimes.host.own_cgroup import Memory
from goldcage_workers.sessions import leaving
from goldcage_workers.sessions.registry import SessionRegistry
from goldcage_workers.settings import WorkerSettings
from tests.support.processes import descendants, wait_until_gone
from tests.support.redis_server import free_port
from tests.support.waiting import WAIT, until


@pytest.fixture
def host(monkeypatch):
    def of(cores, memory_gib=512):
        monkeypatch.setattr(settings, "cores", lambda: cores)
        monkeypatch.setattr(settings, "host_memory", lambda: Memory(memory_gib << 30, 0, False))

    return of


@pytest.mark.parametrize(
    ("cores", "given", "count"),
    [(2, {}, 1), (4, {}, 1), (5, {}, 2), (8, {}, 2), (128, {}, 32), (128, {"slots": 4}, 1)],
)
def test_processes_go_by_the_cores_that_the_slots_could_use(host, cores, given, count):
    host(cores)
    assert WorkerSettings(**given).process_count() == count


@pytest.mark.parametrize(
    ("memory_gib", "given", "count"),
    [
        (1, {}, 1),
        (8, {}, 4),
        (512, {"sessions": 16}, 2),
        (512, {"sessions": 4}, 1),
        (512, {"warm": 3}, 3),
        (512, {"warm_mb": 1024}, 4),
        (512, {"sessions": 0, "warm": 0, "warm_mb": 0}, 32),
        (1, {"sessions": 4, "processes": 8}, 8),
    ],
)
def test_by_default_no_process_has_a_useless_part(host, memory_gib, given, count):
    host(128, memory_gib)
    assert WorkerSettings(**given).process_count() == count


def test_a_process_saves_only_as_many_sessions_at_once_as_it_has_cores(host, monkeypatch):
    host(128)
    places = []
    monkeypatch.setattr(leaving, "Pacing", lambda count, _: places.append(count))
    for part in parts(WorkerSettings(processes=2, slots=2)):
        SessionRegistry(None, None, part, None, None, None)
    assert places == [64, 64]


@pytest.mark.parametrize(("jobs", "processes"), [(3, "1"), (embedded.MANY_JOBS, None)])
def test_a_private_fleet_has_several_processes_only_for_many_jobs(monkeypatch, jobs, processes):
    def start(*_, env, **__):
        raise LookupError(env.get("GOLDCAGE_WORKER_PROCESSES"))

    private = embedded.Fleet(Settings(), durable=False, private=True)
    monkeypatch.setattr(private, "start", start)
    with pytest.raises(LookupError, match=f"^{processes}$"):
        private.start_workers(["medium"], jobs=jobs)


def test_the_parts_add_up_to_the_settings():
    totals = {"slots": 8, "sessions": 2, "warm": 0, "warm_mb": 10}
    each = parts(WorkerSettings(processes=3, **totals))
    assert [part.slots for part in each] == [3, 3, 2]
    assert {name: sum(getattr(part, name) for part in each) for name in totals} == totals


def test_a_workers_processes_are_listed_as_one():
    def info(name, state, **more):
        pools = [{"image": "base", "ready": 1}]
        known = {"queue": "medium", "runtime": "gvisor", "slots": 2, "busy": 1, "pools": pools}
        return WorkerInfo(id=name, state=state, **known, **more)

    alone = info("10.0.0.1-7-abcd", "ready")
    first, second = info("a.b-1-0123.1", "broken", problem="why"), info("a.b-1-0123.12", "ready")
    same, whole = whole_workers([alone, first, second])
    assert same == alone
    assert (whole.id, whole.state, whole.problem) == ("a.b-1-0123", "ready", "why")
    assert (whole.slots, whole.busy, whole.pools) == (4, 2, [{"image": "base", "ready": 2}])


def test_a_worker_is_unhealthy_while_all_of_its_processes_fail():
    first, second = children = [Child(None), Child(None)]
    combined = Combined(children, "medium")
    first.failure = Failed("a bad policy", by_the_host=False)
    assert (combined.unhealthy(), combined.unready()) == (None, "a bad policy")
    second.failure = first.failure
    assert combined.unhealthy() == "a bad policy"


def get(port, path):
    try:
        with urllib.request.urlopen(f"http://127.0.0.1:{port}{path}", timeout=WAIT) as reply:
            return reply.status, reply.read().decode()
    except urllib.error.HTTPError as error:
        with error:
            return error.code, error.read().decode()


def metric(port, name):
    families = text_string_to_metric_families(get(port, "/metrics")[1])
    values = [each.value for family in families for each in family.samples if each.name == name]
    assert len(values) <= 1
    return sum(values)


def begun(cage, **options):
    job = cage.submit(Action.shell("echo begun; sleep 600", timeout=600, **options))
    next(job.logs(follow=True))
    return job


def holder(worker, ledger, job):
    """The process that runs the job."""
    name = ledger.results.standing(job.id).job.attempts[-1].worker
    return psutil.Process(worker.wait_for("process ready", id=name)["pid"])


@pytest.mark.needs_setup
def test_two_processes_are_one_worker_from_start_to_drain(cage, fleet, ledger):
    port = free_port()
    env = {"OTEL_RESOURCE_ATTRIBUTES": "team=a, service.instance.id=my.host"}
    options = {"processes": 2, "slots": 2, "warm": 0, "port": port, "grace": 600, "lease": 3}
    worker = fleet.start_worker(env=env, **options)
    assert get(port, "/healthz") == get(port, "/readyz") == (200, "ok\n")
    (listed,) = whole_workers(ledger.admin.workers())
    assert (listed.id, listed.slots) == (worker.id, 2)

    # Each process counts an attempt, and then holds a job.
    for job in [begun(cage), begun(cage)]:
        job.cancel()
    until(lambda: metric(port, "goldcage_worker_attempts_total") == 2, "both to count theirs")
    jobs = [begun(cage), begun(cage)]
    assert metric(port, "goldcage_worker_busy") == metric(port, "goldcage_worker_slots") == 2
    assert metric(port, "goldcage_worker_ready") == metric(port, "target_info") == 1
    assert 'service_instance_id="my.host"' in get(port, "/metrics")[1]

    victim = holder(worker, ledger, jobs[0])
    its_own = descendants(victim)
    victim.kill()
    wait_until_gone(its_own, "its sandbox and its watchdog to go")
    until(lambda: len(worker.events("process ready")) == 3, "its replacement")
    assert metric(port, "goldcage_worker_attempts_total") == 2
    until(lambda: metric(port, "goldcage_worker_busy") == 2, "its job to run again")

    # As a service manager may, which must not count as a second signal.
    everything = descendants(worker)
    holder(worker, ledger, jobs[1]).terminate()
    worker.signal(signal.SIGTERM)
    until(lambda: len(worker.events("draining", running=1)) == 2, "both to drain")
    assert get(port, "/readyz") == (503, "draining\n")
    jobs[0].cancel()
    until(lambda: metric(port, "goldcage_worker_processes") == 1, "the idle one to end")
    assert jobs[1].state() == "running"
    worker.signal(signal.SIGTERM)
    assert worker.process.wait(WAIT) == 0
    assert jobs[1].state() == "queued"
    wait_until_gone(everything)

    assert not list((fleet.folder / "spool").iterdir())
    verifier = fleet.start("audit", "verify", "--json")
    assert verifier.process.wait(WAIT) == 0, verifier.log
    assert json.loads(verifier.log)["chains"]


@pytest.mark.needs_setup
def test_they_share_the_hosts_memory_and_die_with_their_parent(cage, fleet, ledger, tmp_path):
    worker = fleet.start_worker(processes=2, slots=2, warm=0, overcommit=1)
    whole = Action.shell("sleep 0.5", memory_mb=Host.measure(tmp_path).total_mb)
    jobs = [cage.submit(whole) for _ in range(2)]
    attempts = [attempt for job in jobs for attempt in job.result(WAIT).attempts]
    earlier, later = sorted(attempts, key=lambda each: each.claimed_at)
    assert earlier.ended_at <= later.claimed_at

    begun(cage)
    everything = descendants(worker)
    worker.kill()
    wait_until_gone(everything)


@pytest.mark.needs_setup
@pytest.mark.parametrize(
    ("flags", "said"),
    [(["--runtime", "nonsense"], "nonsense"), (["--slots", 1], "2 cannot share 1 slots")],
)
def test_a_bad_setting_is_one_line(fleet, flags, said):
    worker = fleet.start("worker", "--processes", 2, "--slots", 2, *flags)
    assert worker.process.wait(WAIT) == 1
    (line,) = worker.log.splitlines()
    assert said in line
