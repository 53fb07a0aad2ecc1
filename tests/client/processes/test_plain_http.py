"""The routes for callers with no WebSocket."""

import json

import pytest
from httpx2 import EventSource

from goldcage_core.contract.http import ids
from tests.servers.gateway.support import problem
from tests.support.gateway import Gateway
from tests.support.waiting import WAIT, until


@pytest.fixture
def http(site):
    return site.second.http(site.key)


def start(http, session, script, **query):
    path = f"/v1/sessions/{session.id}/processes"
    response = http.post(path, json={"shell": script}, params=query)
    assert response.status_code == 201, response.text
    return response.json(), f"{path}/{response.json()['id']}"


def events(response):
    for event in EventSource(response.raise_for_status()):
        if event.data:
            yield event.event, json.loads(event.data), event.id


def test_a_process_is_started_listed_fed_followed_and_resumed(http, here):
    job, path = start(http, here, "cat", wait=WAIT)
    (listed,) = http.get(f"/v1/sessions/{here.id}/processes").json()["processes"]
    assert (listed["id"], listed["pid"], listed["tty"]) == (job["id"], job["pid"], False)

    for _ in range(2):
        sent = http.post(f"{path}/stdin", content="once\n", headers={ids.HEADER: "a" * 24})
        assert sent.status_code == 204
    with http.stream("GET", f"{path}/output") as response:
        first = next(events(response))
    assert first == ("stdout", {"offset": 0, "dropped": 0, "data": "once\n"}, "5-0")

    with http.stream("GET", f"{path}/output?since=now") as response:
        http.post(f"{path}/stdin?close=true", content=b"\xff").raise_for_status()
        rest = [each[:2] for each in events(response)]
    assert rest == [
        ("stdout", {"offset": 5, "dropped": 0, "data": {"base64": "/w=="}}),
        ("end", {"status": "succeeded"}),
    ]
    with http.stream("GET", f"{path}/output", headers={"Last-Event-ID": first[2]}) as response:
        assert [each[:2] for each in events(response)] == rest
    problem(http.post(f"{path}/stdin", content="late"), 409, "process-ended")


def test_a_terminal_is_resized_and_signalled_as_soon_as_it_is_asked_for(http, here):
    job, path = start(http, here, "read -r _; echo $TERM $(stty size); cat", tty=True, cols=50)
    http.post(f"{path}/resize?cols=100&rows=40").raise_for_status()
    http.post(f"{path}/stdin", content="\n").raise_for_status()
    with http.stream("GET", f"{path}/output") as response:
        shown, stream = "", events(response)
        while not shown.endswith("xterm-256color 40 100\r\n"):
            shown += next(stream)[1]["data"]
        http.post(f"{path}/signal?number=9").raise_for_status()
        assert [name for name, *_ in stream] == ["end"]
    assert here.process(job["id"]).result().exit_code == 137


def test_what_is_wrong_or_anothers_is_refused(site, http, here):
    _, path = start(http, here, "cat", wait=WAIT)
    processes = path.rpartition("/")[0]
    problem(http.post(f"{processes}?cols=80", json={"shell": "cat"}), 422, "invalid")
    problem(http.post(f"{path}/resize?cols=80&rows=24"), 422, "invalid")
    problem(http.post(f"{path}/signal?number=0"), 422, "invalid")
    problem(http.get(f"{path}/output?since=then"), 422, "invalid")
    problem(http.get(f"{path}/output", headers={"Last-Event-ID": "1"}), 422, "invalid")
    problem(http.post(f"{path}/stdin", content=bytes((1 << 20) + 1)), 413, "too-large")
    problem(http.get(f"{processes}/{here.id}/output"), 404, "job-not-found")

    other = site.second.http(site.second.key("other"))
    for response in (other.get(f"{path}/output"), other.post(f"{path}/signal?number=9")):
        problem(response, 404, "session-not-found")


def test_followers_and_writers_count_among_a_tenants_streams(site, here):
    env = {"GOLDCAGE_POLICY": site.folder / "producers.toml"}
    with Gateway(site.fleet, env, max_streams=1) as narrow:
        http = narrow.http(site.key)
        _, path = start(http, here, "cat", wait=WAIT)
        with http.stream("GET", f"{path}/output") as following:
            assert following.status_code == 200
            assert http.post(f"{path}/stdin", content="a").status_code == 429
            assert http.get(f"{path}/output").status_code == 429
        until(lambda: http.post(f"{path}/stdin", content="a").is_success, "the stream to be let go")
