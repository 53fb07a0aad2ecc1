"""One server, set up as people do."""

import re

import pytest

from goldcage import Action, Client, ConfigError
from goldcage_core.config.settings import Settings
from goldcage_core.ledger import Ledger
from tests.support.certificates import certificate
from tests.support.paths import CHECKOUT
from tests.support.redis_server import free_port
from tests.system.deployments.tour import tour
from tests.system.deployments.valkey import valkey_server

MANUAL = CHECKOUT / "docs" / "reliability.md"


def warnings_of(url):
    with Ledger(Settings.load(redis_url=url)) as ledger:
        return ledger.admin.warnings()


def test_tls_with_a_private_authority_and_a_client_certificate(start_redis, fleet, tmp_path):
    (public, key), ours = certificate(tmp_path, "server"), certificate(tmp_path, "client")
    port = free_port()
    start_redis(
        *("--tls-port", port, "--tls-cert-file", public, "--tls-key-file", key),
        *("--tls-ca-cert-file", ours[0]),
    )
    url = f"rediss://127.0.0.1:{port}?ssl_certfile={ours[0]}&ssl_keyfile={ours[1]}"

    with Client(url) as cage, pytest.raises(ConfigError, match=r"not trusted.*ssl_ca_certs"):
        cage.submit(Action.python(""))
    tour(f"{url}&ssl_ca_certs={public}", fleet)


@pytest.mark.parametrize(
    "program", [lambda: "redis-server", valkey_server], ids=["redis", "valkey"]
)
def test_the_manuals_acl_user_can_do_everything(start_redis, fleet, program, monkeypatch):
    server = start_redis(program=program())
    start_redis(program=program(), replica_of=server)
    monkeypatch.setenv("GOLDCAGE_REPLICAS", "1")
    (line,) = re.findall(r"^ACL SETUSER .*", MANUAL.read_text(), re.MULTILINE)
    server.client.execute_command(*line.replace("PASSWORD", "s3cret/@").split())

    worker = tour(f"redis://goldcage:s3cret%2F%40@127.0.0.1:{server.port}", fleet)

    assert server.client.execute_command("ACL", "LOG") == []
    assert "s3cret" not in worker.log
    assert ("valkey_version" in server.client.info()) == (program is valkey_server)
    for refused in (["GET", "other"], ["PUBLISH", "other", "x"], ["FLUSHALL"]):
        assert "no permissions" in str(server.client.acl_dryrun("goldcage", *refused))


@pytest.mark.parametrize(
    ("rights", "password", "message"),
    [
        ("~goldcage:* &goldcage:* +@all", "wrong", "refused the password"),
        ("~goldcage:* &goldcage:* +@all -@scripting", "s3cret", "widen the user's ACL"),
        ("~other:* &goldcage:* +@all", "s3cret", "widen the user's ACL"),
    ],
)
def test_a_wrong_login_is_named_as_such(redis_server, rights, password, message):
    redis_server.client.execute_command("ACL", "SETUSER", "user", "on", ">s3cret", *rights.split())

    cage = Client(f"redis://user:{password}@127.0.0.1:{redis_server.port}")
    with cage, pytest.raises(ConfigError, match=message) as refusal:
        cage.submit(Action.python(""))

    assert f":{password}@" not in str(refusal.value)


def test_a_user_without_channels_is_told_so(redis_server):
    """Redis 7 grants no channel unless asked, so this is the usual slip."""
    rights = ["on", ">s3cret", "~goldcage:*", "resetchannels", "+@all"]
    redis_server.client.execute_command("ACL", "SETUSER", "user", *rights)

    with pytest.raises(ConfigError, match="ACL"):
        warnings_of(f"redis://user:s3cret@127.0.0.1:{redis_server.port}")


@pytest.mark.parametrize(
    ("setting", "value", "mend"),
    [
        ("maxmemory-policy", "allkeys-lru", "set it to noeviction"),
        ("maxmemory-policy", "volatile-lru", "set it to noeviction"),
        ("appendonly", "no", "set appendonly yes"),
    ],
)
def test_a_setting_that_can_lose_jobs_is_warned_of(redis_server, setting, value, mend):
    assert warnings_of(redis_server.url) == []

    redis_server.client.config_set(setting, value)

    (warning,) = warnings_of(redis_server.url)
    assert mend in warning


def test_workers_and_control_log_the_warnings(redis_server, fleet):
    redis_server.client.config_set("maxmemory-policy", "allkeys-lru", "appendonly", "no")

    for process in (fleet.start_worker(), fleet.start_control()):
        advice = " ".join(line["advice"] for line in process.events("advice"))
        assert "noeviction" in advice
        assert "appendonly" in advice
