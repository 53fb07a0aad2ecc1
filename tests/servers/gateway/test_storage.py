"""What a tenant stores through the gateway: its bounds, and what goes once it is delivered."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from goldcage import Action, Client
from goldcage_core.contract.http import ids
from tests.support.by_hand import Clock, Holder
from tests.support.storage import MIB, archive_all
from tests.support.waiting import until


@pytest.fixture
def holder(ledger):
    return Holder(ledger)


def serve_read(holder, data):
    claim = holder.steps.begin()
    holder.finish(claim, files={"content": data})
    return claim.job.id


def dropped(holder, job):
    until(lambda: not holder.result(job).files, "the file to be dropped")


def test_uploads_are_held_to_the_tenants_policy(site):
    http = site.http(site.key("thrifty"))
    refused = http.post("/v1/files?keep=61", content=b"x")
    assert (refused.status_code, refused.json()["ceiling"]) == (422, 60)
    upload = http.post("/v1/files", content=bytes(2 * MIB)).json()["id"]
    assert site.redis.client.ttl(f"goldcage:job:{upload}:file") <= 60

    refused = http.post("/v1/files", content=bytes(2 * MIB))
    assert refused.status_code == 429
    assert "the 3 MiB that the policy lets it store" in refused.json()["detail"]
    assert http.delete(f"/v1/files/{upload}").status_code == 204
    assert http.post("/v1/files", content=bytes(2 * MIB)).status_code == 201


def test_a_read_is_dropped_once_sent_and_done_again_if_that_is_repeated(acme, holder):
    session = holder.open("acme").job.id

    def read():
        return acme.get(f"/v1/sessions/{session}/file?path=f", headers={ids.HEADER: "ab" * 16})

    with ThreadPoolExecutor() as threads:
        for data in (b"first", b"second"):
            answer = threads.submit(read)
            job = serve_read(holder, data)
            assert answer.result().content == data
            dropped(holder, job)


def test_a_read_that_is_fetched_later_is_dropped_then(acme, holder):
    path = f"/v1/sessions/{holder.open('acme').job.id}/file?path=f&wait=0"
    assert acme.get(path, headers={"Prefer": "respond-async"}).status_code == 202
    job = serve_read(holder, b"late")
    assert acme.get(f"/v1/jobs/{job}/files/content").content == b"late"
    dropped(holder, job)


def test_the_client_reads_again_if_the_file_was_dropped_before_it_came(site, holder):
    session = holder.open("acme").job.id
    with Client(site.url, key=site.key("acme")) as cage, ThreadPoolExecutor() as threads:
        answer = threads.submit(cage.attach(session).read, "f")
        for _ in ("the first request", "the gateway's own second try"):
            holder.finish(holder.steps.begin())
        serve_read(holder, b"again")
        assert answer.result() == b"again"


def test_an_archived_job_is_served_and_is_no_other_tenants(site, acme, zenith, hand, monkeypatch):
    job = hand.submit(Action.shell("text"), "acme")
    hand.finish(hand.begin(), stdout=b"said", files={"f": b"made"})
    paths = [f"/v1/jobs/{job}{rest}" for rest in ("", "/state", "/files/f", "/logs")]
    before = [acme.get(path).content for path in paths]
    assert archive_all(hand.ledger, Clock(site.redis.client, monkeypatch)) == 1
    assert [acme.get(path).content for path in paths] == before
    assert {zenith.get(path).status_code for path in paths} == {404}
    assert acme.delete(paths[0]).status_code == 204
