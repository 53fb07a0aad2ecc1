"""Usage over HTTP, and on the command line."""

import csv
import io

import pytest

from goldcage import Action, Client
from goldcage_core.ledger.records import Used
from tests.support.cli import Cli


@pytest.fixture
def job(hand):
    hand.submit(Action.shell("true"), "other")
    hand.finish(hand.begin(), used=Used(cpu_us=500_000))
    job = hand.submit(Action.shell("true"), "acme")
    hand.finish(hand.begin(), used=Used(cpu_us=1_250_000))
    return job


def table(text):
    return [(row["tenant"], row["cpu_seconds"]) for row in csv.DictReader(io.StringIO(text))]


def test_a_tenant_sees_its_own_and_an_operator_all(site, job):
    key = site.key("acme")
    own, operator = site.http(key), site.http(site.key("ops", operator=True))

    def seen(http, query=""):
        report = http.get(f"/v1/usage?by=tenant&{query}").json()
        return [row["tenant"] for row in report["rows"]], report["total"]["cpu_seconds"]

    assert seen(own) == seen(own, "tenant=acme") == seen(own, "tenant=") == (["acme"], 1.25)
    assert own.get("/v1/usage?tenant=other").status_code == 403
    assert seen(operator) == (["acme", "other"], 1.75)
    assert seen(operator, "tenant=other&since=0001-01-01&until=9999-12-31") == (["other"], 0.5)
    assert seen(operator, "until=0001-01-01") == ([], 0)

    answer = own.get("/v1/usage?format=csv&by=tenant")
    assert answer.headers["content-type"].startswith("text/csv")
    assert table(answer.text) == [("acme", "1.25")]
    for query in ("since=monday", "by=colour", "since=2027-01-02&until=2027-01-01", "format=xls"):
        assert own.get(f"/v1/usage?{query}").status_code == 422

    with Client(site.url, key=key) as cage:
        assert cage.job(job).result(0).attempts[0].usage.cpu_seconds == 1.25


def test_an_upload_counts_with_no_risk(site):
    http = site.http(site.key())
    assert http.post("/v1/files", content=b"12345").status_code == 201
    (row,) = http.get("/v1/usage").json()["rows"]
    assert (row["tenant"], row["risk"], row["stored_bytes"]) == ("acme", None, 5)


def test_the_command_asks_redis_or_a_gateway(site, job, tmp_path):
    cli, direct = Cli(tmp_path), {"GOLDCAGE_REDIS_URL": site.redis.url}
    remote = {"GOLDCAGE_URL": site.url, "GOLDCAGE_KEY": site.key("acme")}

    printed = cli("usage", "--by", "tenant", env=direct).stdout.decode()
    assert [line.split()[:4] for line in printed.splitlines()] == [
        ["TENANT", "JOBS", "ATTEMPTS", "CPU_SECONDS"],
        ["acme", "1", "1", "1.25"],
        ["other", "1", "1", "0.50"],
        ["(total)", "2", "2", "1.75"],
    ]
    assert cli.json("usage", "--tenant", "other", env=direct)["total"]["cpu_seconds"] == 0.5
    written = cli("usage", "--csv", "--by", "tenant", "--since", "2020-01-01", env=remote)
    assert table(written.stdout.decode()) == [("acme", "1.25")]
    assert "YYYY-MM-DD" in cli.refusal("usage", "--since", "monday", code=2)
