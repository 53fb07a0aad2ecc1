"""The routes besides POST /v1/jobs that make jobs: sent twice, and as people write them."""

import pytest

from tests.servers.gateway.support import HELLO, problem, submit

ONCE = {"Idempotency-Key": "order-17"}


def count(client):
    return len(client.get("/v1/jobs").json()["jobs"])


def batch(client, *actions, headers=ONCE, **terms):
    response = client.post("/v1/batches", json={"actions": actions} | terms, headers=headers)
    assert response.status_code == 200, response.text
    return response.json()["jobs"]


def test_a_batch_under_an_idempotency_key_is_queued_once(site, acme, zenith):
    actions = [HELLO, HELLO, HELLO | {"key": "its-own"}]
    first = [each["id"] for each in batch(acme, *actions)]
    again = batch(site.http(site.key("acme")), *actions)
    assert [(each["id"], each["created"]) for each in again] == [(each, False) for each in first]
    assert acme.get(f"/v1/jobs/{first[2]}/state").json()["key"] == "its-own"
    (changed,) = batch(acme, {"shell": "true"})
    assert changed["problem"]["type"] == "urn:goldcage:key-conflict"
    assert batch(zenith, HELLO)[0]["created"]
    assert count(acme) == 3


def test_a_named_batch_resumes_under_any_idempotency_key(acme):
    (first,) = batch(acme, HELLO, name="n")
    (again,) = batch(acme, HELLO, name="n", headers={"Idempotency-Key": "another"})
    assert again["id"] == first["id"]


@pytest.mark.parametrize("key", ["", "k" * 225])
def test_a_key_that_leaves_no_room_for_a_place_refuses_the_batch(acme, key):
    refused = acme.post("/v1/batches", json={"actions": [HELLO]}, headers={"Idempotency-Key": key})
    assert "Idempotency-Key" in problem(refused, 422, "invalid")


@pytest.mark.parametrize("headers", [ONCE, {"Goldcage-Submission": "abc"}], ids=["key", "nonce"])
def test_a_repeated_retry_runs_the_job_once_more(acme, hand, headers):
    job_id = submit(acme, key="order-17")
    hand.echo()
    first = acme.post(f"/v1/jobs/{job_id}/retry", headers=headers).json()
    hand.echo()
    again = acme.post(f"/v1/jobs/{job_id}/retry", headers=headers).json()
    assert again == {"id": first["id"], "status": "succeeded"}
    assert count(acme) == 2


def test_names_in_any_letter_case_read_as_an_actions_do(acme):
    (entry,) = acme.post("/v1/batches", json={"Actions": [HELLO]}).json()["jobs"]
    found = acme.post("/v1/batches/results", json={"IDs": [entry["id"]], "Until": "Any"})
    assert found.json()["unfinished"] == [entry["id"]]
    assert acme.post("/v1/sessions", json={"Memory_MB": 256}).json()["memory_mb"] == 256
    twice = acme.post("/v1/sessions", json={"idle": 5, "Idle": 6})
    assert "twice" in problem(twice, 422, "invalid")
