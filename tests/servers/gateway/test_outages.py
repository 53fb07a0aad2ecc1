"""What a caller is told when Redis goes after accepting its job, or at the end of its wait."""

import json

import pytest
from starlette.testclient import TestClient

from goldcage import Unavailable, WaitTimeout
from goldcage.server_api import RedisBackend
from goldcage_core.config.settings import Settings
from goldcage_core.ledger.jobs.intake import Intake
from goldcage_servers.app import create_app
from goldcage_servers.gateway.problems import describe
from goldcage_servers.gateway.routes.batches import PAGE
from tests.servers.gateway.support import HELLO, submit

UNKNOWN = {"trace_id", "waiting_for", "no_pool"}


def away(*_, **__):
    raise Unavailable("cannot reach Redis at redis://canary")


@pytest.fixture
def dropping(site, monkeypatch):
    """A gateway whose Redis goes just after the submit that follows `drop_after_submit`."""
    app = create_app(Settings.load(redis_url=site.redis.url, redis_patience=0))
    ledger, real = app.state.gateway.ledger, Intake.submit

    def submit(*args):
        answers = real(*args)
        monkeypatch.setattr(ledger.connection, "_once", away)
        return answers

    with TestClient(app, headers={"Authorization": f"Bearer {site.key()}"}) as client:
        client.drop_after_submit = lambda: monkeypatch.setattr(Intake, "submit", submit)
        yield client


@pytest.mark.parametrize("wait", [0, 0.01])
@pytest.mark.parametrize("route", ["/v1/jobs", "/v1/sessions", "/v1/sessions/{}/steps"])
def test_what_was_accepted_gets_its_id_though_redis_is_gone(dropping, acme, route, wait):
    route = route.format(dropping.post("/v1/sessions").json()["id"])
    dropping.drop_after_submit()
    body = {"idle": 77} if route == "/v1/sessions" else HELLO
    response = dropping.post(f"{route}?wait={wait}", json=body)
    assert response.status_code == 201
    told, true = response.json(), acme.get(response.headers["location"]).json()
    assert told.keys() == true.keys()
    assert {name for name in told if told[name] != true[name]} <= UNKNOWN


@pytest.mark.parametrize("wait", [0, 0.01])
def test_so_does_a_process(dropping, acme, wait):
    route = f"{dropping.post('/v1/sessions').headers['location']}/processes"
    dropping.drop_after_submit()
    response = dropping.post(route, params={"wait": wait, "tty": True}, json=HELLO)
    assert response.status_code == 201
    told, true = response.json(), acme.get(f"{response.headers['location']}/state").json()
    assert told.keys() == true.keys()
    assert {name for name in told if told[name] != true[name]} <= {"created_at"}


@pytest.mark.parametrize("call", ["GET file", "PUT file", "GET entries"])
@pytest.mark.parametrize("prefer", ["", "respond-async"])
def test_so_does_a_file_call(dropping, acme, call, prefer):
    method, route = call.split()
    url = f"{dropping.post('/v1/sessions').headers['location']}/{route}?path=a&wait=0"
    dropping.drop_after_submit()
    response = dropping.request(method, url, headers={"Prefer": prefer})
    assert response.status_code == (202 if prefer else 408)
    assert acme.get(response.headers["location"]).json()["id"] in response.text


def test_so_does_a_retry(dropping, acme, hand):
    job_id = submit(acme)
    hand.echo()
    dropping.drop_after_submit()
    response = dropping.post(f"/v1/jobs/{job_id}/retry", headers={"Idempotency-Key": "k"})
    assert response.status_code == 201
    assert acme.get(f"/v1/jobs/{job_id}/state").json()["child"] == response.json()["id"]


def test_so_does_the_part_of_a_batch_that_got_in(dropping, acme):
    dropping.drop_after_submit()
    jobs = dropping.post("/v1/batches", json={"actions": [HELLO] * 40}).json()["jobs"]
    listed = {job["id"] for job in acme.get("/v1/jobs").json()["jobs"]}
    assert {each["id"] for each in jobs[:PAGE]} == listed
    assert {each["problem"]["status"] for each in jobs[PAGE:]} == {503}
    # Only the page that was on its way may have got in.
    assert sum("job_id" in each["problem"] for each in jobs[PAGE:]) == PAGE


def test_a_batch_that_is_safe_to_repeat_is_asked_for_again(dropping):
    dropping.drop_after_submit()
    body, same = {"actions": [HELLO] * 40}, {"Goldcage-Submission": "random"}
    assert dropping.post("/v1/batches", json=body, headers=same).status_code == 503


def test_a_wait_that_ends_in_an_outage_names_redis_to_the_operator_alone(cage, monkeypatch):
    monkeypatch.setattr(RedisBackend, "look", away)
    with pytest.raises(WaitTimeout, match="canary") as ended:
        cage.session(wait=0.1)
    assert "canary" not in json.dumps(describe(ended.value))
