"""Results whose output is too long to hold."""

from unittest.mock import Mock

import psutil
import pytest

from goldcage import Action, Client
from goldcage_core.contract.json_bytes import from_content, to_content
from goldcage_core.contract.status import Status
from goldcage_core.ledger.content.log import entry
from goldcage_core.ledger.records import Report
from goldcage_workers.attempts.live_log import LiveLog
from tests.servers.gateway.support import HELLO, events, problem, submit
from tests.support.by_hand import Holder
from tests.support.gateway import Gateway

MIB = 1 << 20
ENTRY = 65_521  # So that characters, and groups of base64, straddle the entries.


def finish(claim, stdout=b"", stderr=b"", **report):
    log = b"".join(
        entry(stream, data[at : at + ENTRY])
        for at in range(0, max(len(stdout), len(stderr)), ENTRY)
        for stream, data in (("stdout", stdout), ("stderr", stderr))
        if at < len(data)
    )
    claim.finish(Status.SUCCEEDED, Report(**report), began=True, exit_code=0, log=log)
    return claim.job.id


def same(one, other):
    """pytest would take minutes to show how they differ."""
    return one == other


TEXT = 'é"\\\n\0😀'.encode() * 120_000


@pytest.mark.parametrize(
    ("stdout", "stderr"),
    [(TEXT * 5, b""), (TEXT + b"\xff", "é".encode()), (b"\xff", TEXT), (TEXT[:-1], TEXT[1:])],
    ids=["in the store", "bad at the end", "stderr", "half a character"],
)
def test_long_output_has_the_same_form_as_short(site, acme, zenith, hand, stdout, stderr):
    job_id = submit(acme, key="k")
    finish(hand.begin(), stdout, stderr)
    expected = {"id": job_id, **hand.result(job_id).to_json()}
    assert same(expected["stdout"], to_content(stdout))
    assert same(expected["stderr"], to_content(stderr))

    assert same(acme.get(f"/v1/jobs/{job_id}").json(), expected)
    again = acme.post("/v1/jobs", json=HELLO | {"key": "k"})
    assert (again.status_code, again.headers["location"]) == (200, f"/v1/jobs/{job_id}")
    assert same(again.json(), expected)
    assert again.content.isascii()
    (listed,) = acme.post("/v1/batches/results", json={"ids": [job_id]}).json()["finished"]
    assert same(listed["result"], expected)
    problem(zenith.get(f"/v1/jobs/{job_id}"), 404, "job-not-found")
    with Client(site.url, key=site.key("acme")) as cage:
        assert same(cage.job(job_id).result().stdout, stdout)


def finish_in_one_burst(claim, data):
    """As a worker does whose action writes faster than its log can be sent."""
    log = LiveLog(claim, sender=Mock())
    log.write("stdout", data)
    claim.finish(Status.SUCCEEDED, Report(), began=True, exit_code=0, log=log.rest())


@pytest.fixture
def fresh(site):
    """With one arena, its size does not depend on which threads did the work."""
    with Gateway(site.fleet, site.env | {"MALLOC_ARENA_MAX": 1}) as gateway:
        yield gateway


def test_a_burst_of_output_comes_as_events_of_a_bounded_size(acme, hand):
    job_id = submit(acme)
    finish_in_one_burst(hand.begin(), TEXT * 2)
    *output, _ = events(acme.get(f"/v1/jobs/{job_id}/logs").text.split("\n"))
    assert max(len(each.content) for each in output) < MIB
    assert same("".join(each.data["data"] for each in output).encode(), TEXT * 2)


def test_long_output_is_not_held(fresh, ledger):
    acme, holder, size = fresh.http(fresh.key("acme")), Holder(ledger), 48 * MIB
    session = holder.open("acme").job.id
    job_id = holder.step(session, Action.python("1", key="k"))
    finish_in_one_burst(holder.steps.begin(), b"x" * size)
    process = psutil.Process(fresh.process.pid)
    before = process.memory_info().rss
    for method, path, body in [
        ("GET", f"/v1/jobs/{job_id}", None),
        ("POST", "/v1/batches/results", {"ids": [job_id]}),
        ("POST", f"/v1/sessions/{session}/steps", {"python": "1", "key": "k"}),
    ]:
        most = got = 0
        with acme.stream(method, path, json=body) as response:
            for piece in response.iter_bytes(MIB):
                most, got = max(most, process.memory_info().rss), got + len(piece)
        assert got > size
        assert most - before < size / 2, path


def test_long_output_that_is_gone_is_a_problem_not_half_an_answer(site, acme, hand):
    job_id = submit(acme)
    finish(hand.begin(), bytes(7 * MIB))
    max((site.store / "v1/jobs" / job_id).rglob("log-*")).unlink()
    problem(acme.get(f"/v1/jobs/{job_id}"), 404, "job-not-found")


@pytest.mark.parametrize(
    "large", [{"stdout": bytes(5 * MIB)}, {"value": "x" * 5 * MIB}], ids=["output", "value"]
)
def test_an_answer_stops_carrying_results_whatever_makes_them_large(acme, hand, large):
    job_ids = [submit(acme) for _ in range(3)]
    for _ in job_ids:
        finish(hand.begin(), **large)
    found = acme.post("/v1/batches/results", json={"ids": job_ids}).json()["finished"]
    assert ["result" in each for each in found] == [True, True, False]
    assert same(from_content(found[1]["result"]["stdout"]), large.get("stdout", b""))
