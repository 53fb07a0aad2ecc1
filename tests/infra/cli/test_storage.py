"""An operator sees who holds the room, and frees it."""

import os

import httpx2
import pytest

from goldcage import Action, JobNotFound
from tests.support.cli import Cli
from tests.support.redis_server import free_port
from tests.support.waiting import WAIT, until

MIB = 1 << 20


@pytest.fixture
def cli(tmp_path, redis_server):
    redis_server.client.config_set("maxmemory", "256mb")
    return Cli(tmp_path, GOLDCAGE_REDIS_URL=redis_server.url)


def stored(hand, tenant, size):
    job = hand.submit(Action.shell("true"), tenant)
    hand.finish(hand.begin(), files={"out": os.urandom(size)})
    return job


def test_the_holders_are_listed_largest_first(cli, hand):
    stored(hand, "small", MIB)
    stored(hand, "large", 3 * MIB)
    shown = cli.json("storage")
    assert [each["tenant"] for each in shown["holders"]] == ["large", "small"]
    assert 0 < shown["redis"]["free"] < shown["redis"]["capacity"] - 4 * MIB
    assert (shown["store"], shown["problem"]) == (None, None)
    assert cli.json("queues")["storage"]["holders"] == shown["holders"]
    assert b"\nlarge " in cli("queues").stdout
    first = cli("storage", "--limit", "1")
    assert first.stdout.splitlines()[-1].split()[:3:2] == [b"large", b"MiB"]
    assert b"there are more" in first.stderr


def test_one_tenants_storage_is_shown_and_freed_and_no_others(cli, hand, gateway):
    gone, kept = stored(hand, "acme", MIB), stored(hand, "zenith", MIB)
    queued = hand.submit(Action.shell("true"), "acme")
    upload = gateway.http(gateway.key("acme")).post("/v1/files", content=b"12345").json()["id"]
    (listed,) = cli.json("storage", "show", "acme")["uploads"]
    assert (listed["id"], listed["size"]) == (upload, 5)
    assert upload.encode() in cli("storage", "show", "acme").stdout

    assert b"--cancel ends them" in cli("storage", "free", "acme").stderr
    with pytest.raises(JobNotFound):
        hand.state(gone)
    assert (hand.state(queued), hand.state(kept)) == ("queued", "succeeded")
    assert cli.json("storage", "free", "acme", "--cancel")["cancelled"] == 1
    left = cli.json("storage", "show", "acme")
    assert (left["redis_bytes"], left["uploads"]) == (0, [])


@pytest.mark.parametrize("command", ["show", "free"])
@pytest.mark.parametrize("name", ["", "*"])
def test_what_is_not_a_tenants_name_is_refused(cli, command, name):
    assert "name" in cli.refusal("storage", command, name)


def test_a_full_redis_shows_in_health_checks_and_metrics(fleet, gateway, hand, redis_server):
    def get(path):
        return httpx2.get(f"http://127.0.0.1:{port}{path}", timeout=WAIT, trust_env=False)

    redis_server.client.config_set("maxmemory", "256mb")
    stored(hand, "acme", 20 * MIB)
    fleet.start_control("--port", port := free_port())
    until(lambda: get("/readyz").is_success)
    metrics = get("/metrics").text.splitlines()
    for name in ("capacity_bytes", "used_bytes", "reserved_bytes", "free_bytes", "waiting"):
        assert any(line.startswith(f"goldcage_storage_{name}") for line in metrics)
    held = [line for line in metrics if line.startswith("goldcage_storage_held_bytes{")]
    assert max(float(line.split()[-1]) for line in held if 'tenant="acme"' in line) >= 20 * MIB

    redis_server.client.config_set("maxmemory", "28mb")
    until(lambda: "Redis is full" in get("/readyz").text)
    assert (get("/readyz").status_code, get("/healthz").status_code) == (503, 200)
    ready = gateway.http().get("/readyz")
    assert (ready.status_code, ready.json()["redis"]["free"]) == (200, 0)
    assert "Redis is full" in ready.json()["problem"]
    hand.ledger.storage.free("acme")
    until(lambda: get("/readyz").is_success)
