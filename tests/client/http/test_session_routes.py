"""Sessions through a gateway, in real sandboxes: what a session never meets over Redis."""

import json
import os
from concurrent.futures import ThreadPoolExecutor

import httpx2
import pytest

from goldcage import Action, Client, FileInfo, SessionEnded, SessionNotFound, WaitTimeout
from goldcage._backends.http import backend
from tests.support.doors import Door
from tests.support.fleet import Fleet
from tests.support.proxy import Proxy
from tests.support.redis_server import RedisServer
from tests.support.waiting import WAIT, until


@pytest.fixture(scope="module")
def door(tmp_path_factory, base_image):
    folder = tmp_path_factory.mktemp("routes")
    with (
        RedisServer(folder / "redis") as redis,
        Fleet(redis.url, folder / "fleet") as fleet,
        Door(redis.url, "http") as opened,
    ):
        fleet.start_worker(slots=1, warm=0, lease=600)
        yield opened


@pytest.fixture(scope="module")
def session(door):
    with Client(**door.way("acme")) as cage, cage.session(wait=WAIT) as opened:
        yield opened


def http(door, tenant="acme", operator=False):
    headers = {"Authorization": f"Bearer {door.served.key(tenant, operator)}"}
    return httpx2.Client(base_url=door.served.url, headers=headers, timeout=WAIT, trust_env=False)


def test_a_whole_session_by_hand(door):
    with http(door, "curl") as curl:
        opened = curl.post("/v1/sessions")
        assert (opened.status_code, opened.json()["tenant"]) == (201, "curl")
        at = opened.headers["Location"]
        assert curl.put(f"{at}/file?path=a/b.txt", content=b"\xff6").status_code == 204
        step = curl.post(f"{at}/steps?wait={WAIT}", json={"python": "open('a/b.txt', 'rb').read()"})
        assert (step.status_code, step.json()["value"]) == (201, r"b'\xff6'")
        read = curl.get(f"{at}/file?path=/work/a/b.txt")
        assert (read.content, read.headers["Content-Disposition"][:10]) == (b"\xff6", "attachment")
        entries = [{"name": "b.txt", "kind": "file", "size": 2}]
        assert curl.get(f"{at}/entries?path=a").json() == {"entries": entries}
        absent = curl.get(f"{at}/file?path=absent")
        assert (absent.status_code, absent.json()["errno"]) == (409, 2)
        assert len(curl.get("/v1/sessions?state=LIVE").json()["sessions"]) == 1
        assert [curl.delete(at).json()["state"] for _ in range(2)] == ["closed"] * 2
        assert curl.post(f"{at}/steps", json={"shell": ""}).json()["reason"] == "closed"
        assert "did you mean 'idle'" in curl.post("/v1/sessions", json={"idel": 1}).text


def test_paths_and_a_watch_by_hand(door, session):
    at = f"/v1/sessions/{session.id}"
    with http(door) as curl:
        assert curl.put(f"{at}/folder?path=hand").json() == {"made": True}
        watch = curl.post(f"{at}/watches?path=hand").json()["id"]
        with curl.stream("GET", f"{at}/processes/{watch}/output") as stream:
            said = (line for line in stream.iter_lines() if line.startswith("data: "))
            assert json.loads(json.loads(next(said)[6:])["data"])["kind"] == "ready"
            assert curl.post(f"{at}/move?path=hand&destination=moved").status_code == 204
            gone = {"kind": "remove", "path": ".", "is_directory": True}
            assert json.loads(json.loads(next(said)[6:])["data"]) == gone
        assert curl.get(f"{at}/stat?path=moved").json()["mode"] == "755"
        for said, code in ("{", 422), ('{"a": ""}', 422), ('{"user.a": "\u00e9"}', 204):
            marks = {"Goldcage-Attributes": said.encode()}
            assert curl.put(f"{at}/file?path=moved/a", headers=marks).status_code == code
        (entry,) = curl.get(f"{at}/tree?path=moved&depth=2").json()["entries"]
        assert (entry["path"], entry["attributes"]) == ("/work/moved/a", {"user.a": "\u00e9"})
        curl.delete(f"{at}/file?path=moved/a")
        assert [curl.delete(f"{at}/file?path=moved").status_code for _ in range(2)] == [204, 409]


def test_another_tenant_neither_sees_nor_touches_it(door, session):
    at = f"/v1/sessions/{session.id}"
    with http(door, "other") as other:
        answers = [
            other.get(at),
            other.post(f"{at}/steps", json={"shell": "touch intruder"}),
            other.put(f"{at}/file?path=intruder", content=b"x"),
            other.get(f"{at}/file?path=/etc/passwd"),
            other.get(f"{at}/entries"),
            other.delete(at),
        ]
        assert {each.json()["type"] for each in answers} == {"urn:goldcage:session-not-found"}
        for query in ("", "?tenant=acme", "?tenant="):
            assert other.get(f"/v1/sessions{query}").json()["sessions"] == []
    with Client(**door.way("other")) as cage, pytest.raises(SessionNotFound):
        cage.attach(session.id)
    with http(door, "other", operator=True) as operator:
        assert session.id in operator.get("/v1/sessions?tenant=acme").text
    assert "intruder" not in [each.name for each in session.list()]


@pytest.mark.parametrize("hold", [0, 30], ids=["waited for apart", "answered at once"])
def test_files_go_the_same_way_however_long_they_take(session, monkeypatch, hold):
    monkeypatch.setattr(backend, "HOLD", hold)
    folder = f"odd {hold} ?#&%41+é\n"
    for data in (b"", os.urandom(3 << 20)):
        assert session.write(f"{folder}/file", data) is None
        assert session.read(f"{folder}/file") == data
    assert session.list(folder) == [FileInfo("file", "file", 3 << 20)]
    with pytest.raises(IsADirectoryError) as error:
        session.read(folder)
    assert error.value.filename == folder
    with pytest.raises(OSError, match="too large"):
        session.read(f"{folder}/file", limit=10)


def test_dropped_replies_make_one_session_and_run_each_step_once(door):
    with (
        Proxy(door.served.port) as proxy,
        Client(proxy.url.replace("redis:", "http:"), key=door.served.key("drops")) as cage,
    ):
        cage.delete_batch("none")
        proxy.drop_reply(b"POST /v1/sessions")
        with cage.session(wait=WAIT) as session:
            proxy.drop_reply(b"/steps")
            session.run(Action.shell("echo once >> log"), WAIT)
            proxy.drop_reply(b"/file")
            assert (session.read("log"), proxy.dropped) == (b"once\n", 3)
    (record,) = door.served.state.ledger.sessions.page(tenant="drops").items
    # A file that was sent is dropped, so its read may have been done again.
    assert (record.state, record.steps) in (("closed", 2), ("closed", 3))


def test_a_read_behind_a_long_step_learns_that_the_session_ended(door):
    with Client(**door.way()) as cage, cage.session(wait=WAIT) as session:
        session.submit(Action.shell("sleep 999", timeout=999))
        with ThreadPoolExecutor() as threads:
            reading = threads.submit(session.read, "any")
            until(lambda: door.served.state.ledger.sessions.get(session.id).unfinished == 2)
            session.close()
            with pytest.raises(SessionEnded, match="was closed") as ended:
                reading.result(WAIT)
    assert (ended.value.reason, ended.value.session_id) == ("closed", session.id)


def test_an_open_that_times_out_says_why_and_leaves_no_session(door):
    with Client(**door.way("late")) as cage, pytest.raises(WaitTimeout, match="serves high"):
        cage.session(risk="high", wait=0.01)
    assert door.served.state.ledger.sessions.page(tenant="late", state="live").items == []
