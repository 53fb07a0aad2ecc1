"""The real processes and commands."""

import urllib.request

import pytest
from standardwebhooks import Webhook

from goldcage import Action, Client
from tests.infra.control.support import TOKEN, reply, stall
from tests.support.cli import Cli
from tests.support.redis_server import free_port
from tests.support.waiting import until


@pytest.fixture
def cli(tmp_path, redis_server):
    return Cli(tmp_path, GOLDCAGE_REDIS_URL=redis_server.url)


@pytest.mark.needs_setup
def test_a_webhook_survives_its_senders_death_and_no_log_holds_a_secret(
    office, fleet, cli, monkeypatch
):
    # It asks for a long wait, so that no retry can race the operator's resend.
    receiver = office.receiver(stall, reply(500, f"X-Echo: {TOKEN}", "Retry-After: 3600"))
    env = {
        "GOLDCAGE_POLICY": office.policy,
        "GOLDCAGE_LOG_LEVEL": "debug",
        "GOLDCAGE_WEBHOOKS_TIMEOUT": 3,
    }
    secret = cli("webhooks", "secret", "acme").stdout.decode().strip()
    fleet.start_worker(env=env)
    doomed = fleet.start_control(env=env)
    monkeypatch.setenv("GOLDCAGE_POLICY", str(office.policy))
    with Client(fleet.url, tenant="acme") as cage:
        job = cage.submit(Action.shell("exit 7", webhook=receiver.url))
    first = receiver.next()
    doomed.kill()

    port = free_port()
    heir = fleet.start_control("--port", port, env=env)
    second = receiver.next()
    until(lambda: office.delivery(job.id).error)
    assert cli("webhooks", "resend", job.id).stdout.split() == [job.id.encode(), b"pending"]
    heir.wait_for("webhook delivered")
    for seen in (first, second, receiver.next()):
        assert seen.headers["webhook-id"] == first.headers["webhook-id"]
        assert Webhook(secret).verify(seen.body, seen.headers)["data"]["exit_code"] == 7

    assert cli.json("webhooks") == {"pending": 0, "delivered": 1, "failed": 0}
    metrics = urllib.request.urlopen(f"http://127.0.0.1:{port}/metrics").read().decode()
    assert "goldcage_webhooks_pending" in metrics
    shown = cli("jobs", "show", job.id).stdout
    assert b"delivered" in shown
    written = [path.read_bytes() for path in fleet.folder.rglob("*") if path.is_file()]
    for text in (shown, *written):
        assert TOKEN.encode() not in text
        assert secret.encode() not in text


def test_the_commands_rotate_and_name_what_is_wrong(office, cli, hand):
    (old,) = office.outbox.secrets("acme")
    new = cli("webhooks", "rotate", "acme").stdout.decode().strip()
    assert office.outbox.secrets("acme") == [new, old]
    assert "not a valid name" in cli.refusal("webhooks", "secret", "a b", code=2)
    assert "--overlap" in cli.refusal("webhooks", "rotate", "acme", "--overlap", "nan", code=2)
    ids = ["nonsense", hand.submit(Action.shell("true")), office.submit(office.receiver().url)]
    said = cli("webhooks", "resend", *ids, code=1).stderr.decode().splitlines()
    for line, words in zip(said, ["no job", "no webhook", "not finished"], strict=True):
        assert words in line
