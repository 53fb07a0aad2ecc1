"""A real proxy under a lease and an audit log."""

import shutil
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from goldcage import Action, Status
from goldcage_core.audit import AuditLog
from goldcage_core.config.settings import Settings
from goldcage_core.policy import Profile
from goldcage_workers.attempts.audit import AttemptAudit
from goldcage_workers.attempts.lease import Lease
from goldcage_workers.attempts.traffic import Traffic
from goldcage_workers.egress import EgressProxy
from tests.core.audit.support import entries
from tests.support.waiting import WAIT, until
from tests.workers.egress.support import Server, say


@pytest.fixture
def server():
    with Server() as started:
        yield started


@pytest.fixture
def lease(hand):
    """One that is in doubt."""
    hand.submit(Action.shell("true"))
    return Lease(hand.take(), time.monotonic(), max_outage=WAIT)


@pytest.fixture
def request_(server, lease, tmp_path, monkeypatch):
    """Starts a request with a secret, and gives the future of its answer."""
    monkeypatch.setenv("REAL_TOKEN", "a-value-to-keep")
    host = f"127.0.0.1:{server.port}"
    secret = {"from": "env:REAL_TOKEN", "hosts": [host], "plain_http": True}
    profile = Profile.model_validate({"hosts": [host], "secrets": {"TOKEN": secret}})
    with AuditLog(Settings(home=tmp_path), "worker") as log, ThreadPoolExecutor() as threads:
        traffic = Traffic(AttemptAudit(log, lease.claim.job), lease)
        with EgressProxy(profile, observer=traffic) as proxy:
            head = f"Host: {host}\r\nAuthorization: {proxy.env['TOKEN']}\r\nConnection: close"
            data = f"GET http://{host}/ HTTP/1.1\r\n{head}\r\n\r\n".encode()
            yield lambda: threads.submit(say, proxy, data)


def recorded(home):
    found = (each["egress"][0] for each in entries(home) if each["event"] == "egress")
    return [(each["port"], each.get("secrets", [])) for each in found]


def test_a_request_waits_for_the_lease_and_is_on_record_once(request_, server, lease, tmp_path):
    answer = request_()
    until(lambda: recorded(tmp_path), "the host to be on record")
    assert (answer.done(), server.connections) == (False, 0)

    lease.renew(time.monotonic() + WAIT)

    for each in (answer, request_()):
        assert each.result(WAIT).startswith(b"HTTP/1.1 200")
    assert recorded(tmp_path) == [(server.port, []), (server.port, ["TOKEN"])]


def test_nothing_is_sent_for_a_job_that_was_taken_away(request_, server, lease, tmp_path):
    answer = request_()
    until(lambda: recorded(tmp_path), "the host to be on record")

    lease.stop(Status.LOST)

    assert (answer.result(WAIT), server.connections) == (b"", 0)


def test_what_cannot_be_put_on_record_is_not_sent(request_, server, lease, tmp_path):
    lease.renew(time.monotonic() + WAIT)
    shutil.rmtree(tmp_path / "audit/spool")

    assert (request_().result(WAIT), server.connections) == (b"", 0)
    assert (lease.excused, "audit log" in lease.stopped[1]) == (True, True)
