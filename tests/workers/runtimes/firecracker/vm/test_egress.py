from tests.workers.egress import whole_way


def test_the_server_gets_the_secret_and_nothing_else_does(
    runtime, fleet, redis_server, tmp_path, monkeypatch
):
    """`runtime` is here for its template."""
    whole_way.check("high", "firecracker", fleet, redis_server, tmp_path, monkeypatch)
