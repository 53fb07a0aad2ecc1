"""What is in a request's address besides its route."""

from tests.servers.gateway.support import HELLO, problem


def test_a_misspelt_parameter_is_refused_before_anything_is_done(acme):
    refused = acme.get("/v1/jobs?state=failed")
    assert "did you mean 'status'" in problem(refused, 422, "invalid")
    refused = acme.post("/v1/jobs?wiat=30", json=HELLO)
    assert "did you mean 'wait'" in problem(refused, 422, "invalid")
    assert acme.get("/v1/jobs?status=queued").json()["jobs"] == []


def test_a_monitor_may_ask_for_health_in_its_own_way(acme):
    for path in ("/healthz", "/readyz"):
        assert acme.head(path).status_code == acme.get(f"{path}?t=1").status_code == 200
