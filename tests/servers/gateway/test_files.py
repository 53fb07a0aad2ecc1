"""Uploads and downloads."""

import hashlib
import re
from email.message import Message

import httpx2
import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from goldcage_core.config.settings import Settings
from goldcage_core.errors import Overloaded, QuotaExceeded
from goldcage_core.ledger import Ledger
from goldcage_core.ledger.content import uploads
from goldcage_core.ledger.content.uploads import Uploads
from goldcage_servers.gateway.streaming import attachment
from tests.servers.gateway.support import HELLO, problem, raw, status_of, submit
from tests.support.waiting import until

MIB = 1 << 20


def upload(client, content, **params):
    response = client.post("/v1/files", content=content, params=params)
    assert response.status_code == 201, response.text
    return response.json()


def counted(site):
    return int(site.redis.client.hget("goldcage:files:acme:sizes", "total") or 0)


@pytest.mark.parametrize("size", [0, 20_000, MIB, 3 * MIB + 1])
def test_an_upload_stands_for_content_and_its_job_outlives_it(site, acme, ledger, size):
    content = (bytes(range(256)) * (size // 256 + 1))[:size]
    made = upload(acme, content)
    assert (made["size"], made["sha256"]) == (size, hashlib.sha256(content).hexdigest())
    assert acme.get(f"/v1/files/{made['id']}").content == content
    folder = site.store / "v1/jobs" / made["id"]
    assert folder.exists() == (size > MIB)

    named = {"upload": made["id"]}
    job_id = submit(acme, {"Python": named, "stdin": named, "files": {"a": named}})
    assert acme.delete(f"/v1/files/{made['id']}").status_code == 204
    ledger.sweeper.sweep()
    assert (folder.exists(), counted(site)) == (False, 0)
    action = ledger.intake.action(job_id)
    assert action.source == bytes(action.stdin) == bytes(action.files["a"]) == content


def test_an_upload_expires_with_its_content_and_its_quota(site, acme, ledger):
    made = upload(acme, bytes(2 * MIB), keep=1)
    until(lambda: acme.get(f"/v1/files/{made['id']}").status_code == 404)
    refused = acme.post("/v1/jobs", json=HELLO | {"stdin": {"upload": made["id"]}})
    assert "expired" in problem(refused, 422, "invalid")
    until(ledger.sweeper.sweep)
    assert not (site.store / "v1/jobs" / made["id"]).exists()
    upload(acme, b"abc")
    assert counted(site) == 3


def test_another_tenants_upload_cannot_be_named(acme, zenith):
    named = {"upload": upload(acme, b"ours")["id"]}
    assert "no upload" in problem(zenith.post("/v1/jobs", json={"shell": named}), 422, "invalid")


def test_an_upload_that_breaks_off_leaves_nothing(site, ledger):
    with raw(site, "POST /v1/files", site.key(), Content_Length=9 * MIB) as connection:
        connection.sendall(bytes(4 * MIB))
        until(lambda: counted(site) > 2 * MIB)
    until(lambda: not counted(site))
    (entry,) = site.redis.client.zrange("goldcage:sweep", 0, -1)
    ledger.sweeper.sweep()
    assert not (site.store / "v1/jobs" / entry.decode().partition(":")[0]).exists()


def test_an_oversized_upload_or_a_form_is_refused_unread(site, acme):
    with raw(site, "POST /v1/files", site.key(), Content_Length=(5 << 30) + 1) as connection:
        assert status_of(connection) == 413
    assert "not a form" in problem(acme.post("/v1/files", files={"a": b"x"}), 422, "invalid")


def test_the_quota_bounds_bytes_and_files_of_each_tenant(site, ledger, monkeypatch):
    monkeypatch.setattr(uploads, "MAX_UPLOADS", 2)
    room = Uploads(ledger.connection, 3 * MIB)
    first, _ = room.put("acme", [bytes(2 * MIB)], 60)
    with pytest.raises(QuotaExceeded, match="3 MiB"):
        room.put("acme", [bytes(MIB)] * 2, 60)
    assert counted(site) == 2 * MIB
    room.put("zenith", [bytes(3 * MIB)], 60)
    room.put("acme", [], 60)
    with pytest.raises(QuotaExceeded):
        room.put("acme", [], 60)
    room.delete(first)
    room.put("acme", [bytes(3 * MIB)], 60)


def test_without_a_store_an_upload_is_in_redis_while_that_has_room(site):
    def room(**settings):
        return Ledger(Settings.load(redis_url=site.redis.url, **settings))

    with room() as ledger:
        files = Uploads(ledger.connection, 1 << 40)
        made, _ = files.put("acme", [b"abc" * MIB], 60)
        assert (bytes(files.content(made)), files.largest) == (b"abc" * MIB, 64 * MIB)
    with room(max_redis_memory=1e-9) as ledger, pytest.raises(Overloaded, match="memory"):
        Uploads(ledger.connection, MIB).put("zenith", [b"x"], 60)


def test_a_large_file_passes_through_without_being_held(site, acme):
    size, process = 192 * MIB, psutil.Process(site.process.pid)
    before, most, got = process.memory_info().rss, 0, 0

    def pieces():
        nonlocal most
        for _ in range(size // MIB):
            most = max(most, process.memory_info().rss)
            yield bytes(MIB)

    made = upload(acme, pieces())
    with acme.stream("GET", f"/v1/files/{made['id']}") as response:
        for piece in response.iter_bytes(MIB):
            most, got = max(most, process.memory_info().rss), got + len(piece)
    (site.store / "v1/jobs" / made["id"] / "in/0").unlink()
    assert got == size
    assert most - before < size / 2


def test_a_damaged_file_never_arrives_whole(site, acme):
    made = upload(acme, bytes(3 * MIB))
    (site.store / "v1/jobs" / made["id"] / "in/0").write_bytes(b"x" * 3 * MIB)
    with pytest.raises(httpx2.RemoteProtocolError):
        acme.get(f"/v1/files/{made['id']}")

    small = upload(acme, b"in Redis")["id"]
    site.redis.client.hset(f"goldcage:job:{small}:file", "0:0", b"in ruins")
    assert "damaged" in problem(acme.get(f"/v1/files/{small}"), 409, "conflict")


def test_returned_files_are_inert_whatever_their_names(acme, hand):
    names = ["page.html", "a/b c/π%2F?#.svg", 'x"\r\nSet-Cookie: a=b', "gpj.\u202eexe", "end\n"]
    job_id, content = submit(acme), b"<script>alert(1)</script>" * 4000
    problem(acme.get(f"/v1/jobs/{job_id}/files/page.html"), 409, "conflict")
    hand.finish(hand.begin(), files={name: content + name.encode() for name in names})
    links = acme.get(f"/v1/jobs/{job_id}").json()["files"]
    for name in names:
        response = acme.get(links[name]["url"])
        assert response.content == content + name.encode()
        assert response.headers["content-type"] == "application/octet-stream"
        assert response.headers["content-disposition"].startswith("attachment;")
        assert response.headers["x-content-type-options"] == "nosniff"
        assert "sandbox" in response.headers["content-security-policy"]
        assert "set-cookie" not in response.headers
    problem(acme.get(f"/v1/jobs/{job_id}/files/..%2F..%2Fetc%2Fpasswd"), 404, "not-found")


@given(st.text(st.characters() | st.sampled_from('"\\/.;\r\n\u202e\ud800')))
def test_any_name_makes_one_plain_header(name):
    header = attachment(name)
    assert re.fullmatch(
        r"""attachment; filename="[\w.-]+"; filename\*=UTF-8''[\w.~%-]+""", header, re.A
    )
    parsed = Message()
    parsed["Content-Disposition"] = "attachment; " + header.rpartition("; ")[2]
    assert not re.search(r"^\.|[/\\\r\n\u202e]", parsed.get_filename())
