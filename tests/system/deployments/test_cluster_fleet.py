"""A fleet on a Redis Cluster that is set up as a managed one is, and on one whose primary dies."""

import re
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import count, takewhile

import pytest

from goldcage import Action, Client, ConfigError, JobNotFound
from tests.support.certificates import certificate
from tests.support.fleet import Fleet
from tests.support.gateway import Gateway
from tests.support.redis_cluster import RedisCluster, url_of
from tests.support.redis_server import free_port
from tests.support.waiting import WAIT, until
from tests.system.deployments.test_servers import MANUAL, warnings_of
from tests.system.deployments.tour import tour
from tests.system.faults.support import LONG_LEASE, endings
from tests.system.faults.witness import held, witnessed


@pytest.mark.slow
def test_everything_works_with_tls_host_names_and_the_manuals_user(fleet, tmp_path, monkeypatch):
    public, key = certificate(tmp_path, names="DNS:localhost")
    ports = []

    def with_tls():
        ports.append(free_port())
        return (
            *("--tls-port", ports[-1], "--tls-cert-file", public, "--tls-key-file", key),
            *("--tls-ca-cert-file", public, "--tls-auth-clients", "no"),
            *("--tls-cluster", "yes", "--tls-replication", "yes"),
            *("--cluster-announce-hostname", "localhost"),
        )

    with RedisCluster(tmp_path / "cluster", 1, with_tls) as cluster:
        (line,) = re.findall(r"^ACL SETUSER .*", MANUAL.read_text(), re.MULTILINE)
        cluster.everywhere(*line.split())
        url = f"rediss+cluster://goldcage:PASSWORD@localhost:{ports[1]}?ssl_ca_certs={public}"
        with pytest.raises(ConfigError, match=rf"not name its node 127.0.0.1:{ports[0]}; "):
            warnings_of(url)
        cluster.everywhere("CONFIG", "SET", "cluster-preferred-endpoint-type", "hostname")
        monkeypatch.setenv("GOLDCAGE_REPLICAS", "1")

        with Fleet(url, tmp_path / "on-cluster") as fleet, Gateway(fleet) as gateway:
            tour(url, fleet)
            gateway.ledger.admin.pause("medium", False)
            fleet.start_worker()
            with Client(gateway.url, key=gateway.key()) as cage, cage.session() as session:
                process = session.start(Action.shell("read word; echo got $word"))
                process.write(b"it\n")
                assert next(process.logs(follow=True)).text == "got it\n"
                results = cage.map([Action.shell(f"exit {code}") for code in range(3)], WAIT)
                assert [each.exit_code for each in results] == [0, 1, 2]

        assert [node.client.execute_command("ACL", "LOG") for node in cluster.nodes] == [[]] * 4


@pytest.mark.parametrize("replicas", [1, pytest.param(0, marks=pytest.mark.slow)])
def test_a_primary_that_dies_ahead_of_its_replicas_loses_jobs_unless_they_are_waited_for(
    witness, tmp_path, monkeypatch, replicas
):
    monkeypatch.setenv("GOLDCAGE_REPLICAS", str(replicas))
    monkeypatch.setenv("GOLDCAGE_REDIS_PATIENCE", str(WAIT))
    accepted, first_read, enough = {}, {}, threading.Event()

    def call(caller):
        for name in takewhile(lambda _: not enough.is_set(), map(f"{caller}-{{}}".format, count())):
            accepted[name] = job = cage.submit(witnessed(name, repeatable=False))
            first_read[name] = _result(job)

    with RedisCluster(tmp_path / "cluster", replicas=2) as cluster:
        primary = cluster.owner
        url = url_of(primary)  # So the only seed dies too.
        with Fleet(url, tmp_path / "fleet") as fleet, Client(url) as cage:
            fleet.start_worker(slots=4, lease=LONG_LEASE if replicas else 4)
            accepted["ending"] = cage.submit(held("ending", repeatable=False))
            run = witness.next_run("ending")
            with ThreadPoolExecutor(5) as threads:
                try:
                    callers = [threads.submit(call, name) for name in "abc"]
                    reader = threads.submit(_result, accepted["ending"])
                    until(lambda: len(first_read) >= 3, "some load")

                    _cut_off_replicas(primary)
                    late = threads.submit(cage.submit, witnessed("late", repeatable=False))
                    witness.tell(run)
                    until(lambda: accepted["ending"].state().final, "the primary to have it")
                    _until_told_or_held_up(primary, replicas, late, reader)
                    cluster.hasten()
                    primary.kill()

                    accepted["late"], first_read["ending"] = late.result(WAIT), reader.result(WAIT)
                    before = len(first_read)
                    until(lambda: len(first_read) >= before + 3, "the load to go on")
                finally:
                    enough.set()
            for caller in callers:
                caller.result()
            results = {name: _result(job) for name, job in accepted.items()}

    lost = {name for name, result in results.items() if not result}
    changed = {name for name, result in first_read.items() if results[name] != result}
    if not replicas:
        assert "late" in lost
        assert "ending" in changed
        return
    assert (lost, changed) == (set(), set())
    assert {tuple(endings(each)) for each in results.values()} == {("succeeded",)}
    assert Counter(each.name for each in witness.runs()) == Counter(accepted.keys())


def _result(job):
    try:
        return job.result(WAIT)
    except JobNotFound:
        return None


def _cut_off_replicas(primary):
    primary.client.execute_command("ACL", "SETUSER", "default", "-psync", "-sync")
    primary.client.client_kill_filter(_type="replica")


def _until_told_or_held_up(primary, replicas, *calls):
    """Waits until the callers have heard of what only the primary holds, or are refused that."""
    if not replicas:
        until(lambda: all(each.done() for each in calls), "the answers")
        return

    def waits():
        return primary.client.info("commandstats")["cmdstat_wait"]["calls"]

    before = waits()
    until(lambda: waits() > before + 2, "the callers to ask again")
