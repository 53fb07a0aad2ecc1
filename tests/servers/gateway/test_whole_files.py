"""A file is stored as it is, or refused; and no success stands in for a file."""

import gzip

import pytest

from goldcage_core.contract.operation_jobs import CONTENT
from tests.servers.gateway.support import problem, raw, status_of
from tests.support.by_hand import Holder
from tests.support.waiting import until

CSV = b"a,b\r\n1,2\r\n"


@pytest.fixture
def holder(ledger):
    return Holder(ledger)


@pytest.fixture
def session(holder):
    return f"/v1/sessions/{holder.open('acme').job.id}"


@pytest.fixture(params=["an upload", "a session's file"])
def target(request, session):
    if request.param == "an upload":
        return "POST", "/v1/files"
    return "PUT", f"{session}/file?path=d.csv&wait=0"


def nothing_stored(site, ledger):
    total = site.redis.client.hget("goldcage:files:acme:sizes", "total")
    return not int(total or 0) and [job.op for job in ledger.admin.jobs()] == ["open"]


@pytest.mark.parametrize(
    ("sent", "named"),
    [
        ({"files": {"file": CSV}}, "not a form"),
        ({"content": CSV, "headers": {"Content-Type": "Multipart/Mixed; boundary=x"}}, "a form"),
        ({"content": gzip.compress(CSV), "headers": {"Content-Encoding": "gzip"}}, "Encoding"),
        ({"content": CSV, "headers": {"Content-Range": "bytes 10-19/20"}}, "Content-Range"),
        ({"content": CSV, "headers": {"If-None-Match": "*"}}, "If-None-Match"),
    ],
    ids=["form", "parts", "compressed", "a range", "a condition"],
)
def test_what_is_not_simply_the_file_is_refused(site, ledger, acme, target, sent, named):
    assert named in problem(acme.request(*target, **sent), 422, "invalid")
    assert nothing_stored(site, ledger)


def test_a_body_that_is_compressed_in_transit_is_refused(site, ledger, target):
    packed = gzip.compress(CSV)
    with raw(site, " ".join(target), site.key(), Transfer_Encoding="gzip, chunked") as connection:
        connection.sendall(b"%x\r\n%b\r\n0\r\n\r\n" % (len(packed), packed))
        assert status_of(connection) == 422
    assert nothing_stored(site, ledger)


@pytest.mark.parametrize("framing", [{"Content_Length": 99}, {"Transfer_Encoding": "chunked"}])
def test_a_body_that_is_cut_short_is_no_file(site, ledger, target, framing):
    def refused():
        return [each for each in site.process.events("request") if each["status"] == 400]

    before = len(refused())
    with raw(site, " ".join(target), site.key(), **framing) as connection:
        connection.sendall(b"3\r\nabc\r\n")
    until(lambda: len(refused()) > before, "the request to end")
    assert nothing_stored(site, ledger)


@pytest.mark.parametrize("kind", ["application/x-www-form-urlencoded", "text/csv"])
def test_a_body_is_the_file_whatever_curl_calls_it(acme, ledger, session, kind):
    harmless = {"Content-Encoding": "identity", "Idempotency-Key": "k"}
    sent = {"content": CSV, "headers": {"Content-Type": kind, **harmless}}
    upload = acme.post("/v1/files", **sent).headers["location"]
    whole = acme.get(upload, headers={"Range": "bytes=4-"})
    assert (whole.status_code, whole.content, whole.headers["accept-ranges"]) == (200, CSV, "none")
    job = acme.put(f"{session}/file?path=d.csv&wait=0", **sent).headers["location"]
    assert ledger.intake.action(job.rpartition("/")[2]).stdin == CSV


@pytest.mark.parametrize("call", ["GET file", "PUT file", "GET entries"])
def test_a_file_call_that_outlasts_its_wait_is_a_success_only_if_asked(acme, session, call):
    method, route = call.split()
    url = f"{session}/{route}?path=a&wait=0.01"
    late = acme.request(method, url)
    assert "goes on" in problem(late, 408, "wait-timeout")
    assert acme.get(late.headers["location"]).json()["id"] == late.json()["job_id"]
    for header in ({"Prefer": "wait=1, Respond-Async"}, {"User-Agent": "goldcage"}):
        later = acme.request(method, url, headers=header)
        assert (later.status_code, later.json()["status"]) == (202, "queued")


def test_a_late_read_is_had_by_asking_again(acme, holder, session):
    url, same = f"{session}/file?path=a&wait=0", {"Goldcage-Submission": "random"}
    job_id = acme.get(url, headers=same).json()["job_id"]
    problem(acme.get(f"/v1/jobs/{job_id}/files/{CONTENT}"), 409, "conflict")
    holder.steps.finish(holder.steps.begin(), files={CONTENT: CSV})
    assert acme.get(url, headers=same).content == CSV
