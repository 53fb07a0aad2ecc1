"""What a caller is told when Redis is away at the very end of its wait."""

import json

import pytest
from starlette.testclient import TestClient

from goldcage import Unavailable, WaitTimeout
from goldcage.server_api import RedisBackend
from goldcage_core.config.settings import Settings
from goldcage_servers.app import create_app
from goldcage_servers.gateway.problems import describe
from tests.servers.gateway.support import HELLO


def away(*_, **__):
    raise Unavailable("cannot reach Redis at redis://canary")


def test_an_accepted_step_gets_its_id_if_redis_is_soon_back(site, monkeypatch):
    monkeypatch.setattr(RedisBackend, "wait_for_job", away)
    app = create_app(Settings.load(redis_url=site.redis.url))
    with TestClient(app, headers={"Authorization": f"Bearer {site.key()}"}) as client:
        session_id = client.post("/v1/sessions").json()["id"]
        response = client.post(f"/v1/sessions/{session_id}/steps?wait=1", json=HELLO)
    assert response.status_code == 201
    assert response.headers["location"] == f"/v1/jobs/{response.json()['id']}"


def test_a_wait_that_ends_in_an_outage_names_redis_to_the_operator_alone(cage, monkeypatch):
    monkeypatch.setattr(RedisBackend, "look", away)
    with pytest.raises(WaitTimeout, match="canary") as ended:
        cage.session(wait=0.1)
    assert "canary" not in json.dumps(describe(ended.value))
