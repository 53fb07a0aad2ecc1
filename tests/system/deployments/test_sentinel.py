import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
import redis

from goldcage import Client
from tests.support.redis_server import free_port
from tests.support.waiting import SLOWNESS, WAIT, until
from tests.system.faults.support import LONG_LEASE, endings
from tests.system.faults.witness import held, witnessed

CONFIGURATION = """
bind 127.0.0.1
port {port}
logfile sentinel.log
requirepass watch-word
sentinel monitor jobs 127.0.0.1 {primary} 1
sentinel down-after-milliseconds jobs {patience}
sentinel failover-timeout jobs 10000
sentinel parallel-syncs jobs 2
"""


@pytest.fixture
def sentinel(redis_server, start_redis, tmp_path):
    """The port of a Sentinel that watches `redis_server` and two replicas."""
    for _ in range(2):
        start_redis("--repl-diskless-sync-delay", 0, replica_of=redis_server)
    port, path = free_port(), tmp_path / "sentinel.conf"
    patience = round(2000 * SLOWNESS)
    path.write_text(CONFIGURATION.format(port=port, primary=redis_server.port, patience=patience))
    process = subprocess.Popen(["redis-server", path, "--sentinel"], cwd=tmp_path)

    def knows_both():
        with redis.Redis("127.0.0.1", port, password="watch-word") as client:
            return client.info("sentinel")["master0"]["slaves"] == 2

    try:
        until(lambda: "+slave" in _text(tmp_path / "sentinel.log") and knows_both(), "Sentinel")
        yield port
    finally:
        process.kill()
        process.wait()


def _text(path):
    return path.read_text() if path.exists() else ""


def test_jobs_and_their_waiters_ride_out_a_failover(
    sentinel, redis_server, fleet, witness, monkeypatch
):
    monkeypatch.setenv("GOLDCAGE_REPLICAS", "1")
    monkeypatch.setenv("GOLDCAGE_REDIS_PATIENCE", str(WAIT))
    # The first address is a Sentinel that is down.
    hosts = f"127.0.0.1:{free_port()},127.0.0.1:{sentinel}"
    url = f"redis+sentinel://{hosts}/jobs?sentinel_password=watch-word"
    worker = fleet.start_worker(env={"GOLDCAGE_REDIS_URL": url}, slots=1, lease=LONG_LEASE)
    with Client(url) as cage, ThreadPoolExecutor(1) as threads:
        running = cage.submit(held("running", repeatable=False))
        run = witness.next_run("running")
        queued = cage.submit(witnessed("queued"))
        waiter = threads.submit(running.result, 2 * WAIT)

        redis_server.kill()

        during = cage.submit(witnessed("during"))
        witness.tell(run)
        results = [waiter.result(), queued.result(WAIT), during.result(WAIT)]

    assert [endings(result) for result in results] == [["succeeded"]] * 3
    assert sorted(each.name for each in witness.runs()) == ["during", "queued", "running"]
    assert "watch-word" not in worker.log
