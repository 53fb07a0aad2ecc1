"""What is in a request besides its route."""

from tests.servers.gateway.support import HELLO, problem, submit


def test_a_misspelt_parameter_is_refused_before_anything_is_done(acme):
    refused = acme.get("/v1/jobs?state=failed")
    assert "did you mean 'status'" in problem(refused, 422, "invalid")
    refused = acme.post("/v1/jobs?wiat=30", json=HELLO)
    assert "did you mean 'wait'" in problem(refused, 422, "invalid")
    assert acme.get("/v1/jobs?status=queued").json()["jobs"] == []


def test_a_monitor_may_ask_for_health_in_its_own_way(acme):
    for path in ("/healthz", "/readyz"):
        assert acme.head(path).status_code == acme.get(f"{path}?t=1").status_code == 200


def test_a_parameter_or_a_field_that_is_given_twice_is_refused(acme):
    assert "twice" in problem(acme.get("/v1/jobs?status=failed&status=lost"), 422, "invalid")
    assert acme.get("/v1/jobs?label=a&label=b").is_success
    twice = '{"shell": "", "files": {"a": "1", "a": "2"}}'
    assert "'a'" in problem(acme.post("/v1/jobs", content=twice), 422, "invalid")


def test_a_body_is_refused_where_it_would_be_ignored(acme, hand):
    retry = f"/v1/jobs/{submit(acme)}/retry"
    hand.echo()
    assert "no body" in problem(acme.post(retry, json={"timeout": 5}), 422, "invalid")
    filtered = acme.request("GET", "/v1/jobs", content=iter([b'{"status": "lost"}']))
    assert "no body" in problem(filtered, 422, "invalid")
    assert acme.post(retry, json={}).status_code == 201


def test_an_empty_session_does_not_stand_for_all_of_them(acme):
    submit(acme)
    assert acme.get("/v1/jobs?session=").json()["jobs"] == []
