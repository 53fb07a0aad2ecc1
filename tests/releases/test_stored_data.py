"""What 926f843 stored reads today as it read then. `fixture.py` says what that holds."""

import json
import shlex
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from standardwebhooks import Webhook
from typer.testing import CliRunner

from goldcage import Action, Client, KeyConflict, SessionEnded
from goldcage_infra.cli import app
from goldcage_infra.images.recipe import Recipe
from tests.releases.fixture import FACTS, FOLDER, JOBS, KEYS, SESSIONS, read, restore
from tests.support.fleet import Fleet
from tests.support.gateway import Gateway
from tests.support.redis_server import RedisServer
from tests.support.waiting import WAIT, until

RESULTS, ANSWERS, OUTPUTS = read("client"), read("http"), read("cli")

NOT_FROM_THE_DATA = (
    # The time and the place of asking.
    *(".now", "output.time", ".queues.oldest_wait", "output.path", ".policy.file"),
    # Advice and explanations, which a release may reword.
    *(".title", ".detail", ".waiting_for", ".no_pool", ".problem"),
    *(".disclaimer", ".built_in", ".not_shown"),
)

# `jobs show` has the job's summary, which calls these undocumented fields as the HTTP API does.
RENAMED = {"retry_of": "parent", "retried_as": "child", "kept_until": "expires_at"}


def as_it_was_printed(fields):
    """Gives a job's summary its old names too, and its operation in `kind`, where that was."""
    if "op" not in fields:
        return fields
    old = {then: fields[today] for then, today in RENAMED.items()}
    return fields | old | {"kind": fields["op"] or fields["kind"]}


def differences(today, then, where=""):
    """Yields each place where today's answer lacks or changes a field. It may add fields."""
    if isinstance(then, dict) and isinstance(today, dict):
        for name, value in then.items():
            if name not in today:
                yield f"{where}.{name} is missing"
            elif not f"{where}.{name}".endswith(NOT_FROM_THE_DATA):
                yield from differences(today[name], value, f"{where}.{name}")
    elif isinstance(then, list) and isinstance(today, list) and len(today) == len(then):
        for pair in zip(today, then, strict=True):
            yield from differences(*pair, where)
    elif today != then:
        yield f"{where} is {today!r:.200}, and was {then!r:.200}"


@pytest.fixture(scope="module")
def upgraded(tmp_path_factory):
    """Today's gateway on the stored data, with no worker or control to change it."""
    folder = tmp_path_factory.mktemp("upgraded")
    with RedisServer(folder / "redis") as redis, Fleet(redis.url, folder / "fleet") as fleet:
        env = restore(redis, folder) | {"GOLDCAGE_REDIS_URL": redis.url}
        with Gateway(fleet, env) as gateway:
            yield gateway, env


@pytest.fixture(params=["redis", "gateway"])
def client(request, upgraded, monkeypatch):
    gateway, env = upgraded
    for name, value in env.items():
        monkeypatch.setenv(name, value)
    over_http = {"url": gateway.url, "key": KEYS["acme"]} if request.param == "gateway" else {}
    with Client(tenant="acme", **over_http) as cage:
        yield cage


def test_results_files_and_logs_are_the_same(client):
    today = {}
    for name in RESULTS:
        job = client.job(JOBS[name])
        logs = {"stdout": "", "stderr": ""}
        for chunk in job.logs():
            logs[chunk.stream] += chunk.data.decode("latin-1")
        today[name] = {"result": job.result(0).to_json(), "logs": logs}
    assert list(differences(today, RESULTS)) == []


def test_an_idempotency_key_still_belongs_to_its_action(client):
    for name, described in FACTS["keyed_actions"].items():
        assert client.submit(Action.from_json(described)).id == JOBS[name]
        with pytest.raises(KeyConflict) as conflict:
            client.submit(Action.from_json(described | {"timeout": 5}))
        assert conflict.value.job_id == JOBS[name]


def test_an_ended_session_says_how_it_ended(client):
    for state in ("closed", "expired", "lost"):
        with pytest.raises(SessionEnded) as ended:
            client.attach(SESSIONS[state]).read("notes/a b.txt")
        assert ended.value.reason == state


@pytest.mark.parametrize("asked", ANSWERS)
def test_the_gateway_answers_the_same(upgraded, asked):
    gateway, _ = upgraded
    caller, path = asked.split()
    answer = gateway.http(KEYS[caller]).get(path)
    is_json = "json" in answer.headers["content-type"]
    body = answer.json() if is_json else answer.content.decode("latin-1")
    assert list(differences({"status": answer.status_code, "body": body}, ANSWERS[asked])) == []


@pytest.mark.parametrize("command", OUTPUTS)
def test_a_command_prints_the_same(upgraded, command, monkeypatch):
    _, env = upgraded
    monkeypatch.chdir(FOLDER)
    done = CliRunner().invoke(app, shlex.split(command), env=env, catch_exceptions=False)
    is_text = isinstance(OUTPUTS[command]["output"], str)
    output = done.stdout if is_text else json.loads(done.stdout, object_hook=as_it_was_printed)
    today = {"exit_code": done.exit_code, "output": output}
    assert list(differences(today, OUTPUTS[command])) == []


def test_a_browser_stays_signed_in(upgraded):
    gateway, _ = upgraded
    browser = gateway.http()
    browser.cookies.update(FACTS["cookies"])
    assert browser.get("/v1/whoami").json()["operator"] is True


def test_an_mcp_connection_remembers_its_sandbox(upgraded):
    gateway, _ = upgraded
    headers = {
        "Accept": "application/json, text/event-stream",
        "Mcp-Session-Id": FACTS["mcp_connection"],
    }
    call = {"jsonrpc": "2.0", "id": 3, "method": "tools/call", "params": {"name": "list_files"}}
    answer = gateway.http(KEYS["acme"]).post("/mcp", headers=headers, json=call)
    assert answer.status_code == 200
    assert "its worker stopped renewing its lease" in answer.text


def test_an_image_file_lists_the_same():
    today = Recipe.load(FOLDER / "image.toml").model_dump(mode="json")
    assert list(differences(today, FACTS["recipe"])) == []


def test_a_named_batch_resumes_where_it_stopped(redis_server, tmp_path):
    restore(redis_server, tmp_path)
    actions = map(Action.from_json, FACTS["batch"])
    with Client(redis_server.url, tenant="acme") as cage:
        results = list(cage.map(actions, wait=WAIT, name="nightly", share_kernel=True))
    assert [(each.index, each.stdout) for each in results] == [(1, b"item 1\n"), (2, b"item 2\n")]
    assert results[0].job_id == JOBS["batched"]


def test_a_pending_webhook_is_delivered_and_signed_with_both_secrets(redis_server, fleet, tmp_path):
    then, seen = FACTS["webhook"], []
    host, port = then["address"].split(":")

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["content-length"]))
            seen.append((self.path, self.headers, body))
            self.send_response(204)
            self.end_headers()

    def listen():
        try:
            return HTTPServer((host, int(port)), Handler)
        except OSError:  # The entry fixes the port, and another run of this test may have it.
            return None

    with until(listen, f"the port {port} to be free") as receiver:
        control = fleet.start_control(env=restore(redis_server, tmp_path))
        receiver.timeout = WAIT
        receiver.handle_request()
        control.stop()

    ((path, headers, body),) = seen
    sent = path, headers["webhook-id"], headers["traceparent"]
    assert sent == (then["path"], then["id"], then["traceparent"])
    for secret in FACTS["webhook_secrets"]:
        assert list(differences(Webhook(secret).verify(body, dict(headers)), then["body"])) == []
