"""The ledger on a Redis Cluster: finding it, using it, and following its slot."""

import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
import redis

from goldcage import Action, Client, ConfigError, Unavailable
from goldcage_core.config.settings import Settings
from goldcage_core.contract.inbox import Inbox
from goldcage_core.ledger import Ledger
from goldcage_core.ledger.access import keys
from goldcage_core.ledger.live import relay
from goldcage_core.ledger.redis.listener import Listener
from tests.support.by_hand import Hand
from tests.support.redis_cluster import PREFIX, SLOT, RedisCluster, command, url_of
from tests.support.redis_server import free_port
from tests.support.streams import echoed, in_background, read_all, read_exactly, send_all_and_end
from tests.support.waiting import WAIT, until
from tests.system.deployments.test_servers import MANUAL, warnings_of
from tests.system.deployments.test_streams import DATA, echo_through


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with RedisCluster(tmp_path_factory.mktemp("cluster"), replicas=1) as started:
        yield started


@pytest.fixture
def cluster(shared):
    for node in shared.primaries:
        node.client.flushall()
    return shared


@pytest.fixture
def ledger(cluster):
    with Ledger(Settings.load(redis_url=cluster.url, redis_patience=0)) as opened:
        yield opened


@pytest.fixture
def cage(cluster):
    with Client(cluster.url) as client:
        yield client


def replica_in(cluster):
    return next(node for node in cluster.nodes if node not in cluster.primaries)


def subscribers(node, name="wake:*"):
    return node.client.pubsub_shardchannels(PREFIX + name)


def test_any_one_node_leads_to_the_one_ledger(cluster, cage, hand):
    job = cage.submit(Action.shell("true", key="{braces}", labels={"a": "{b}"}))
    hand.echo()

    absent = f"redis+cluster://127.0.0.1:{free_port()},127.0.0.1:{cluster.nodes[1].port}"
    for url in (*map(url_of, cluster.nodes), absent, f"{cluster.url}/0", f"{cluster.url}/main"):
        with Client(url) as other:
            assert other.job(job.id).result(0).stdout == b"true"
    assert all(name.startswith(PREFIX.encode()) for name in cluster.owner.client.keys("*"))


def test_a_name_makes_a_ledger_of_its_own(cluster, cage):
    with Client(f"{cluster.url}/staging?protocol=3") as staging:
        jobs = [each.submit(Action.shell("true", key="same")) for each in (cage, staging)]

    assert jobs[0].id != jobs[1].id
    assert any(node.client.keys(f"goldcage:{{staging}}:job:{jobs[1].id}") for node in cluster.nodes)


@pytest.mark.parametrize("ending", ["/1", "?db=1", "/Main", "/a}b", "/a/b", "/" + "a" * 33])
def test_a_database_or_a_bad_name_is_refused(ending):
    with pytest.raises(ConfigError, match="no numbered databases"):
        Client(f"redis+cluster://127.0.0.1:{free_port()}{ending}")


@pytest.mark.parametrize("rest", ["", ",", "a:port", "a:1?no_such_option=1", "[::1"])
def test_a_bad_url_is_refused_without_its_password(rest):
    with pytest.raises(ConfigError, match=r"not valid.*redis\+cluster://") as refusal:
        Client(f"redis+cluster://:s3cret@{rest}")

    assert "s3cret" not in str(refusal.value)


def test_the_wrong_kind_of_url_is_given_the_right_one_and_writes_nothing(cluster, redis_server):
    wrong = [(f"{node.url}/0", url_of(node)) for node in cluster.nodes]
    for url, right in (*wrong, (url_of(redis_server), redis_server.url)):
        refused = pytest.raises(ConfigError, match=re.escape(f"write its URL as {right},"))
        with Ledger(Settings.load(redis_url=url)) as ledger, refused:
            ledger.admin.announce_image("charts")

    assert not any(node.client.keys() for node in (*cluster.nodes, redis_server))


def test_waiters_streams_and_revocations_go_on_through_a_planned_failover(
    cluster, cage, ledger, hand, monkeypatch
):
    monkeypatch.setattr("goldcage._backends.calls.LOOK_AGAIN", 10 * WAIT)
    job, (key, _) = cage.submit(Action.shell("true")), keys.Keys(ledger.connection).create()
    with (
        Ledger(Settings.load(redis_url=cluster.url)) as gateways,
        closing(keys.gateway_listener(gateways.connection)) as gateway,
        ThreadPoolExecutor(1) as threads,
    ):
        claim = hand.begin()
        gateway.add(keys.topic(key.id), told := Inbox(lambda: None))
        waiter = threads.submit(job.result, WAIT)
        until(lambda: len(subscribers(cluster.owner)) == 3, "both to subscribe")
        with echo_through(cluster.url) as stream:
            in_background(send_all_and_end, stream, DATA)
            back = read_exactly(stream, 1 << 20)

            cluster.hand_over(replica_in(cluster))

            assert back + read_all(stream) == DATA
        hand.echo(claim)  # With no patience at all.
        assert waiter.result(WAIT / 2).stdout == b"true"
        told.take()
        keys.Keys(ledger.connection).revoke(key.id)
        until(told.take, "the gateway to hear")
        until(lambda: subscribers(cluster.owner, "wake:gateways"), "the listener to follow")

    for other in cluster.nodes[1:3]:
        assert not re.search(rb"publish\w*_received", command(other, "INFO"))


def test_nothing_runs_while_the_slot_moves_and_all_goes_on_after(
    cluster, cage, ledger, hand, monkeypatch
):
    monkeypatch.setattr("goldcage._backends.calls.LOOK_AGAIN", 10 * WAIT)
    monkeypatch.setattr(relay, "TICK", 10 * WAIT)
    source, target = cluster.owner, cluster.nodes[1]
    with (
        echo_through(cluster.url) as stream,
        Client(cluster.url) as idle,
        ThreadPoolExecutor(2) as threads,
    ):
        job, claim = cage.submit(Action.shell("true")), hand.begin()
        waiter = threads.submit(idle.job(job.id).result, WAIT)
        until(lambda: len(subscribers(source)) == 1, "the waiter to subscribe")

        cluster.begin_move(target)
        cluster.move_keys(target, source.client.dbsize() // 2)
        changes = source.client.info("persistence")["rdb_changes_since_last_save"]
        during = threads.submit(cage.submit, Action.shell("later"))
        for call in (hand.fetch, lambda: hand.echo(claim), ledger.admin.overview):
            with pytest.raises(Unavailable, match="being moved to another shard"):
                call()
        assert source.client.info("persistence")["rdb_changes_since_last_save"] == changes
        stream.sendall(b"meanwhile")
        assert read_exactly(stream, 9) == b"meanwhile"
        cluster.move_keys(target)
        cluster.end_move(target)

        hand.finish(claim, stdout=b"done")
        assert waiter.result(WAIT / 2).stdout == b"done"
        assert during.result(WAIT).state() == "queued"
        assert source.client.dbsize() == 0
        assert echoed(stream, b"after") == b"after"

    cluster.begin_move(source)
    cluster.move_keys(source)
    cluster.end_move(source)


def test_a_listener_leaves_a_former_primary_that_is_cut_off_and_still_answers(start_redis):
    """Two lone nodes stand for the two sides of a partition."""
    nodes = [
        start_redis("--cluster-enabled", "yes", "--cluster-port", free_port()) for _ in range(2)
    ]
    for node in nodes:
        command(node, "ADDSLOTSRANGE", 0, 16383)
    until(lambda: all(b"cluster_state:ok" in command(node, "INFO") for node in nodes))
    former, heir = nodes
    with (
        Ledger(Settings.load(redis_url=f"{url_of(*nodes)}?socket_timeout=0.5")) as ledger,
        closing(Listener(ledger.connection)) as listener,
    ):
        listener.add("job", Inbox(lambda: None))
        until(lambda: subscribers(former), "it to subscribe")

        command(former, "DELSLOTS", SLOT + 1)  # It refuses commands, and keeps its subscribers.
        until(lambda: b"cluster_state:fail" in command(former, "INFO"))
        ledger.admin.images()

        until(lambda: subscribers(heir), "the listener to follow")


@pytest.mark.slow
def test_calls_waiters_and_streams_leave_a_primary_that_goes_silent(tmp_path, monkeypatch):
    monkeypatch.setattr("goldcage._backends.calls.LOOK_AGAIN", 10 * WAIT)
    monkeypatch.setenv("GOLDCAGE_REPLICAS", "1")
    with RedisCluster(tmp_path, replicas=2) as cluster, ThreadPoolExecutor(1) as threads:
        silent = cluster.owner
        url = url_of(silent, cluster.nodes[1])
        with Client(url) as cage, echo_through(url) as stream:
            job = cage.submit(Action.shell("true"))
            waiter = threads.submit(job.result, 2 * WAIT)
            until(lambda: subscribers(silent), "the waiter to subscribe")

            cluster.hasten()
            silent.pause()

            with Ledger(Settings.load(redis_url=url)) as started_meanwhile:
                assert started_meanwhile.admin.cancel(job.id) == "cancelled"
            assert echoed(stream, b"after") == b"after"
            assert waiter.result(WAIT).status == "cancelled"


def test_a_process_that_starts_while_the_cluster_is_down_waits_for_it(cluster, monkeypatch):
    monkeypatch.setattr("goldcage_core.ledger.redis.connection.FIRST_CONTACT", 0)
    node = cluster.owner

    def refusals():
        return node.client.info("errorstats").get("errorstat_CLUSTERDOWN", {"count": 0})["count"]

    with Client(url_of(node)) as cage, ThreadPoolExecutor(1) as threads:
        command(node, "DELSLOTS", SLOT)
        before, submit = refusals(), threads.submit(cage.submit, Action.shell("true"))
        until(lambda: submit.done() or refusals() > before + 3, "it to try again")
        command(node, "ADDSLOTS", SLOT)

        assert submit.result(WAIT).state() == "queued"


def test_a_replica_that_lacks_the_user_is_warned_of(cluster):
    (line,) = re.findall(r"^ACL SETUSER .*", MANUAL.read_text(), re.MULTILINE)
    url, replica = cluster.url.replace("//", "//goldcage:PASSWORD@"), replica_in(cluster)
    cluster.everywhere(*line.split())
    assert warnings_of(url) == []

    replica.client.acl_deluser("goldcage")

    # A new replica is listed once the others have heard that it holds something.
    (warning,) = until(lambda: warnings_of(url), "the warning")
    assert f":{replica.port} refused the password" in warning
    cluster.owner.client.execute_command("ACL", "SETUSER", "goldcage", "-cluster|nodes")
    assert "cannot be checked" in warnings_of(url)[0]


def test_a_seed_of_another_cluster_is_warned_of(cluster, start_redis):
    stranger = start_redis("--cluster-enabled", "yes", "--cluster-port", free_port())

    (warning,) = warnings_of(url_of(cluster.nodes[1], stranger))

    assert f":{stranger.port} is not of the same cluster" in warning


def test_a_plain_ledger_in_the_cluster_is_warned_of(cluster):
    with redis.RedisCluster("127.0.0.1", cluster.nodes[1].port) as client:
        client.incr("goldcage:sequence")

    (warning,) = warnings_of(cluster.url)

    assert "keys of a plain Redis's ledger" in warning


def test_the_manuals_program_copies_a_plain_ledger(cluster, cage, hand, redis_server):
    with Ledger(Settings.load(redis_url=redis_server.url)) as plain:
        before = Hand(plain)
        done, queued = (before.submit(Action.shell(each, key=each)) for each in ("one", "two"))
        before.echo()
        _, secret = keys.Keys(plain.connection).create()
    (program,) = re.findall(r"```python\n(import redis.*?)```", MANUAL.read_text(), re.DOTALL)
    program = program.replace("redis://OLD:6379", redis_server.url)
    program = program.replace("redis://NEW:6379", cluster.nodes[1].url)

    subprocess.run([sys.executable, "-c", program], check=True, timeout=WAIT)

    assert cage.submit(Action.shell("one", key="one")).id == done
    assert cage.job(done).result(0).stdout == b"one"
    assert (hand.echo(), cage.job(queued).state()) == ("two", "succeeded")
    assert keys.Keys(hand.ledger.connection).find(secret)
