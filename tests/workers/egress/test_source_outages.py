"""A secret's source that throttles, fails or blocks is waited for, and a refusal is not."""

import errno
import json
import math
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from goldcage import Action, Client
from goldcage_core.errors import ConfigError, Unavailable
from goldcage_core.patience import patience
from goldcage_workers.egress import secrets_manager, sources
from goldcage_workers.egress.sources import read_secret
from tests.support.environment import DUMMY_AWS_KEYS, keep_aws_on_loopback
from tests.support.waiting import WAIT


class Cancelled(Exception):
    pass


def cancel(*_):
    raise Cancelled


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["content-length"]))
        self.server.asked += 1
        self.server.open.wait()
        status, code = self.server.faults.pop(0) if self.server.faults else (200, None)
        body = json.dumps({"__type": code} if code else {"SecretString": "value"}).encode()
        self.send_response(status)
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


@pytest.fixture
def manager(monkeypatch):
    """Gives its `faults` in turn and then the secret, while it is `open`."""
    keep_aws_on_loopback(monkeypatch, **DUMMY_AWS_KEYS)
    monkeypatch.setattr(sources, "_aws_kept", {})
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.faults, server.asked, server.open = [], 0, threading.Event()
        server.open.set()
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.server_address[1]}")
        monkeypatch.setenv("AWS_REGION", "eu-west-1")
        yield server
        server.open.set()
        server.shutdown()


def test_throttling_and_faults_are_waited_out_by_one_slot_for_all(manager, monkeypatch):
    monkeypatch.setattr(secrets_manager, "REST_SECONDS", 0.01)
    manager.faults = [(400, "ThrottlingException")] * 3
    manager.faults += [(500, "InternalServiceError"), (503, "Any"), (400, "ExpiredTokenException")]
    with ThreadPoolExecutor(8) as slots:
        assert set(slots.map(read_secret, ["TOKEN"] * 8, ["aws:id"] * 8)) == {b"value"}
    assert manager.asked == 7


def test_slots_do_not_add_to_the_throttling(manager, monkeypatch):
    monkeypatch.setattr(secrets_manager, "REST_SECONDS", 10 * WAIT)
    manager.faults = [(400, "ThrottlingException")] * 100
    for _ in range(5):
        with patience(0.1), pytest.raises(Unavailable, match=r"TOKEN.*ThrottlingException"):
            read_secret("TOKEN", "aws:id")
    assert manager.asked == 1


@pytest.mark.needs_setup
def test_throttling_costs_a_job_no_try(manager, fleet, tmp_path, monkeypatch):
    (policy := tmp_path / "policy.toml").write_text(
        '[profiles.api]\nhosts = ["api.example.com"]\n'
        'secrets.TOKEN = { from = "aws:id", hosts = ["api.example.com"] }\n'
    )
    monkeypatch.setenv("GOLDCAGE_POLICY", str(policy))
    manager.faults = [(400, "ThrottlingException")] * 1000
    worker = fleet.start_worker(slots=1, warm=0, env={"GOLDCAGE_MAX_TRIES": 1})
    with Client(fleet.url) as cage:
        job = cage.submit(Action.shell("true", profile="api"))
        assert "TOKEN" in worker.wait_for("waiting for a secret's source")["cause"]
        manager.faults.clear()
        assert job.result(WAIT).status == "succeeded"


@pytest.mark.parametrize("code", ["ResourceNotFoundException", "AccessDeniedException"])
def test_a_refusal_is_not_waited_for(manager, code):
    manager.faults = [(400, code)]
    with patience(math.inf), pytest.raises(ConfigError, match=code):
        read_secret("TOKEN", "aws:id")


def test_a_silent_manager_is_told_of_and_yields_to_cancel(manager):
    manager.open.clear()
    told = []
    with patience(WAIT, waiting=lambda *why: cancel(told.extend(why))), pytest.raises(Cancelled):
        read_secret("TOKEN", "aws:id")
    assert told[0] == "a secret's source"
    assert "TOKEN" in told[1]
    manager.open.set()
    assert read_secret("TOKEN", "aws:id") == b"value"


def test_a_file_on_a_mount_that_hangs_or_fails_is_waited_for(tmp_path, monkeypatch):
    (tmp_path / "token").write_text("value")
    source, back = f"file:{tmp_path}/token", threading.Event()

    def hung(*_, **__):
        back.wait(WAIT)
        raise OSError(errno.ESTALE, "Stale file handle")

    monkeypatch.setattr("goldcage_core.patience.LEAST_SILENCE", 0.3)
    monkeypatch.setattr(sources, "open", hung, raising=False)
    with patience(WAIT, cancel), pytest.raises(Cancelled):
        read_secret("TOKEN", source)
    with patience(0), pytest.raises(Unavailable, match="does not answer"):
        read_secret("TOKEN", source)
    back.set()
    with patience(WAIT, lambda: monkeypatch.setattr(sources, "open", open)):
        assert read_secret("TOKEN", source) == b"value"
