"""Submitting, waiting, listing and steering over HTTP."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from goldcage_core.contract.http import ids, problems
from goldcage_core.contract.json_bytes import from_content
from tests.servers.gateway.support import HELLO, events, problem, submit, watched

EVERY_BYTE = bytes(range(256))


@pytest.mark.needs_setup
def test_a_real_sandbox_from_upload_to_download(site, acme):
    upload = acme.post("/v1/files", content=EVERY_BYTE * 8192).json()
    action = {
        "shell": "cp in.bin out.bin; head -c 256 in.bin; echo héllo >&2; exit 7",
        "files": {"in.bin": {"upload": upload["id"]}},
        "outputs": ["out.bin"],
    }
    worker = site.fleet.start_worker(env=site.env, slots=1)
    try:
        job = acme.post("/v1/jobs?wait=60", json=action).json()
    finally:
        worker.stop()
    assert (job["status"], job["exit_code"], job["stderr"]) == ("failed", 7, "héllo\n")
    assert from_content(job["stdout"]) == EVERY_BYTE
    assert job["files"]["out.bin"]["sha256"] == upload["sha256"]
    assert acme.get(job["files"]["out.bin"]["url"]).content == EVERY_BYTE * 8192
    logged = events(acme.get(f"/v1/jobs/{job['id']}/logs").iter_lines())
    assert b"".join(each.content for each in logged if each.name == "stdout") == EVERY_BYTE


def test_a_job_says_what_it_waits_for_and_then_gives_its_result(acme, hand):
    response = acme.post("/v1/jobs", json=HELLO)
    assert response.status_code == 201
    queued = acme.get(response.headers["location"], params={"wait": 0.01}).json()
    assert (queued["id"], queued["status"]) == (response.json()["id"], "queued")
    assert "no worker serves medium" in queued["no_pool"]

    hand.finish(hand.begin(), stdout=b"hi", files={"a.txt": b"text", "b": b"\xff"})
    done = acme.get(response.headers["location"]).json()
    assert done == {"id": queued["id"], **hand.result(queued["id"]).to_json()}
    assert done["files"] == {"a.txt": "text", "b": {"base64": "/w=="}}


def test_a_waiter_is_woken(site, acme, hand):
    job_id = submit(acme)
    with ThreadPoolExecutor() as threads:
        # Far less than the time after which it would look unasked.
        waiting = threads.submit(acme.get, f"/v1/jobs/{job_id}?wait=600", timeout=20)
        watched(site.redis, job_id)
        hand.echo()
        assert waiting.result().json()["stdout"] == HELLO["python"]


def test_a_queue_deadline_ends_a_wait_with_no_reaper(acme):
    job = acme.post("/v1/jobs?wait=600", json=HELLO | {"queue_timeout": 0.7}, timeout=20).json()
    assert job["status"] == "expired"


@pytest.mark.parametrize("again", ["order-17", '"order-17"'])
def test_an_idempotency_key_gives_the_same_job_within_its_tenant(acme, zenith, again):
    def send(client, key, action=HELLO):
        return client.post("/v1/jobs", json=action, headers={"Idempotency-Key": key})

    first, second, other = send(acme, "order-17"), send(acme, again), send(zenith, again)
    assert (first.status_code, second.status_code, other.status_code) == (201, 200, 201)
    assert first.json()["id"] == second.json()["id"] != other.json()["id"]
    assert acme.post("/v1/jobs", json=HELLO | {"key": "order-17"}).status_code == 200

    conflict = send(acme, again, {"python": "2"})
    problem(conflict, 409, "key-conflict")
    assert problems.to_error(conflict.json()).job_id == first.json()["id"]
    assert "Idempotency-Key" in problem(send(acme, "a", HELLO | {"key": "b"}), 422, "invalid")


def test_a_repeated_request_makes_one_job_and_cannot_reach_another_keys(acme, zenith, hand):
    def send(client):
        return client.post("/v1/jobs", json=HELLO, headers={ids.HEADER: "once"}).json()

    first = send(acme)
    hand.echo()
    assert (send(acme)["id"], send(acme)["status"]) == (first["id"], "succeeded")
    assert send(zenith)["status"] == "queued"


def test_the_callers_trace_is_continued_and_a_bad_one_is_ignored(acme):
    trace = "4bf92f3577b34da6a3ce929d0e0e4736"

    def trace_of(header):
        return acme.post("/v1/jobs", json=HELLO, headers={"traceparent": header}).json()["trace_id"]

    assert trace_of(f"00-{trace}-00f067aa0ba902b7-01") == trace
    assert (
        len({trace, trace_of("nonsense"), acme.post("/v1/jobs", json=HELLO).json()["trace_id"]})
        == 3
    )


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_body_is_read_as_people_save_and_send_it(acme, hand, encoding):
    body = '\r\n{"Python": "π", "RISK": "Medium"}\r\n'.encode(encoding)
    form = {"Content-Type": "application/x-www-form-urlencoded"}
    assert acme.post("/v1/jobs", content=body, headers=form).status_code == 201
    assert hand.echo() == "π"


@pytest.mark.parametrize(
    ("body", "status", "words"),
    [
        (b"", 400, "not valid JSON"),
        (b'{"python": "1",}', 400, "line 1, column"),
        (b'{"python": "\xff"}', 400, "not UTF-8"),
        (b'{"python": "1", "keep": ' + b"9" * 5000 + b"}", 400, "too long"),
        (b"[]", 422, "an action is a JSON object"),
        (b'{"python": "1", "timeot": 1}', 422, "did you mean 'timeout'"),
        (b'{"python": "1", "timeout": NaN}', 422, "timeout"),
        (b'{"python": "\\ud800"}', 422, "surrogate"),
        (b'{"python": "1", "key": "\\ud800", "labels": {"\\ud800": ""}}', 422, "key"),
        (b'{"python": "1", "files": {"../x": ""}}', 422, "inside the working directory"),
        (b'{"python": "1", "tenant": "zenith"}', 422, "'tenant' is not an option"),
        (b'{"python": "1", "profile": "private"}', 422, "profile"),
    ],
)
def test_a_bad_action_is_refused_with_its_cause(acme, body, status, words):
    kind = "malformed" if status == 400 else "invalid"
    assert words in problem(acme.post("/v1/jobs", content=body), status, kind)
    assert acme.get("/v1/jobs").json()["jobs"] == []


def test_a_profile_and_a_quota_go_by_the_keys_tenant(site, zenith):
    submit(zenith, profile="private")
    submit(small := site.http(site.key("small")))
    refused = small.post("/v1/jobs", json=HELLO)
    problem(refused, 429, "quota-exceeded")
    assert int(refused.headers["retry-after"]) >= 1


def test_no_value_names_a_file_of_the_gateways_host(acme, ledger, tmp_path):
    (private := tmp_path / "private").write_text("the host's own")
    for value in ({"path": str(private)}, {"upload": str(private)}, {"url": private.as_uri()}):
        for action in (
            {"python": value},
            HELLO | {"stdin": value},
            HELLO | {"files": {"a": value}},
        ):
            problem(acme.post("/v1/jobs", json=action), 422, "invalid")
    action = ledger.intake.action(submit(acme, stdin=str(private), files={"a": str(private)}))
    assert action.stdin == action.files["a"] == str(private).encode()


def test_pages_hold_each_job_once_though_more_arrive(acme):
    made, seen, cursor = [submit(acme) for _ in range(7)], [], ""
    while cursor is not None:
        page = acme.get("/v1/jobs", params={"limit": 3, "cursor": cursor}).json()
        seen, cursor = seen + [job["id"] for job in page["jobs"]], page["next"]
        submit(acme)
    assert seen == made[::-1]


def test_a_listing_is_filtered_and_kept_to_its_tenant(acme, zenith, operator, hand):
    done = submit(acme, labels={"run": "7"})
    hand.echo()
    high, theirs = submit(acme, risk="high", labels=["run"]), submit(zenith, labels={"run": "7"})

    def listed(client, query=""):
        return [job["id"] for job in client.get(f"/v1/jobs?{query}").json()["jobs"]]

    assert listed(acme) == listed(acme, "tenant=") == listed(acme, "label=run") == [high, done]
    assert listed(acme, "status=Succeeded") == listed(acme, "label=run&label=run=7") == [done]
    assert listed(acme, "risk=high") == [high]
    assert listed(acme, "tenant=zenith") == listed(acme, "dead=true") == []
    assert listed(operator) == [theirs, high, done]
    assert listed(operator, "tenant=zenith") == [theirs]
    assert "did you mean 'failed'" in problem(acme.get("/v1/jobs?status=faild"), 422, "invalid")
    assert "cursor" in problem(acme.get("/v1/jobs?cursor=x"), 422, "invalid")


def test_cancel_retry_and_delete(acme, operator):
    job = f"/v1/jobs/{submit(acme)}"
    assert "cancel it" in problem(acme.delete(job), 409, "conflict")
    assert "cancel it" in problem(acme.post(f"{job}/retry"), 409, "conflict")
    assert acme.post(f"{job}/cancel").json()["status"] == "cancelled"

    new = acme.get(operator.post(f"{job}/retry").headers["location"] + "/state").json()
    assert (new["tenant"], new["status"], new["parent"]) == ("acme", "queued", job[-24:])
    assert acme.delete(job).status_code == 204
    problem(acme.get(job), 404, "job-not-found")


def test_the_routers_own_refusals_are_problems(acme):
    problem(acme.get("/v1/nothing"), 404, "not-found")
    for page in ("/docs", "/redoc"):
        problem(acme.get(page), 404, "not-found")
    problem(refused := acme.put("/v1/jobs"), 405, "method-not-allowed")
    assert refused.headers["allow"] == "GET, POST"
    for wait in ("-1", "nan", "inf", "soon", "3601"):
        assert problem(acme.get(f"/v1/jobs/x?wait={wait}"), 422, "invalid").startswith("wait: ")


def test_output_cannot_steer_the_terminal_of_whoever_prints_the_answer(acme, hand):
    job_id, text = submit(acme), "\x1b[2J\x9b\u202e"
    hand.finish(hand.begin(), stdout=text.encode())
    answer = acme.get(f"/v1/jobs/{job_id}").text
    assert answer.strip().isprintable()
    assert json.loads(answer)["stdout"] == text
