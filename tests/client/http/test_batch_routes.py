"""The batch routes as curl meets them, and the commands through a gateway."""

import json
import os
import subprocess
import sys

import httpx2
import pytest

from goldcage import Action, Client
from goldcage._backends.calls import LOOK_AGAIN
from goldcage._client.batch import LONGEST_STRIDE
from goldcage_servers.gateway.routes import batches
from tests.support.waiting import WAIT


@pytest.fixture
def post(door):
    def send(path, body, tenant="default", expect=200, **headers):
        headers = {name.replace("_", "-"): text for name, text in headers.items()}
        headers["Authorization"] = f"Bearer {door.served.key(tenant, tenant == 'operator')}"
        headers["Content-Type"] = "application/x-www-form-urlencoded"  # As `curl -d` says.
        response = http.post(f"/v1/batches{path}", content=json.dumps(body), headers=headers)
        assert response.status_code == expect, response.text
        return response.json() if response.content else None

    with httpx2.Client(base_url=door.served.url, timeout=WAIT, trust_env=False) as http:
        yield send


def shells(*scripts):
    return [{"shell": script} for script in scripts]


def test_one_request_runs_many_actions_and_a_bad_one_stops_none(post, echoing):
    actions = [*shells("a"), {"shel": "b"}, *shells(*"cdefghijklmnopqrstuvwxyz"), 7]
    jobs = post(f"?wait={WAIT}", {"actions": actions})["jobs"]
    assert [each["index"] for each in jobs] == list(range(27))
    assert "did you mean 'shell'" in jobs[1]["problem"]["detail"]
    assert jobs[26]["problem"]["status"] == 422
    done = [each for each in jobs if "result" in each]
    assert "".join(each["result"]["stdout"] for each in done) == "acdefghijklmnopqrstuvwxyz"
    assert {each["status"] for each in done} == {"succeeded"}


def test_results_are_awaited_for_any_or_all_and_bounded_in_size(post, hand, monkeypatch):
    ids = [each["id"] for each in post("", {"actions": shells("one", "two", "three")})["jobs"]]
    hand.echo()
    for asked in ({"ids": ids, "until": "any"}, {"ids": ids[:1]}):
        (first,) = post(f"/results?wait={2 * WAIT}", asked)["finished"]
        assert first["result"]["stdout"] == "one"
    assert post("/results?wait=0.05", {"ids": ids})["unfinished"] == ids[1:]
    hand.echo()
    monkeypatch.setattr(batches, "MAX_RESULT_BYTES", 2)
    assert ["result" in each for each in post("/results", {"ids": ids})["finished"]] == [
        True,
        False,
    ]


def test_a_wait_sees_a_queue_deadline_pass(post):
    asked = {"actions": [{"shell": "", "queue_timeout": 0.2}]}
    (job,) = post(f"?wait={WAIT}", asked)["jobs"]
    assert (job["status"], "no worker serves" in job["no_pool"]) == ("expired", True)
    assert job["result"]["timings"]["total"] < LOOK_AGAIN - 1


def test_another_tenants_jobs_are_missing_and_untouched(post, hand, ledger, clock):
    done, queued = ids = [each["id"] for each in post("", {"actions": shells("1", "2")})["jobs"]]
    hand.echo()
    nothing = {"finished": [], "unfinished": [], "missing": ids}
    assert post(f"/results?wait={2 * WAIT}", {"ids": ids}, "other") == nothing
    assert post("/cancel", {"ids": ids}, "other") == {"jobs": [], "missing": ids}
    post("/delivered", {"results": [{"id": done, "index": 0, "brief": True}]}, "other", 204)
    clock.advance(120)
    assert (hand.state(done), hand.state(queued)) == ("succeeded", "queued")
    cancelled = post("/cancel", {"ids": ids}, "operator")["jobs"]
    assert [each["status"] for each in cancelled] == ["succeeded", "cancelled"]


def test_a_repeated_submission_is_a_keys_own(post, ledger):
    for tenant in ("one", "other"):
        post("", {"actions": shells("")}, tenant, Goldcage_Submission="same")
    assert [record.tenant for record in ledger.admin.jobs()] == ["other", "one"]


def test_a_named_batch_gives_the_same_jobs_and_refuses_other_actions(post, hand):
    asked = {"name": "b", "actions": shells("0", "1")}
    first = post("", asked)["jobs"]
    hand.echo()
    again = post("", asked)["jobs"]
    assert [(each["id"], each["created"]) for each in again] == [(e["id"], False) for e in first]
    assert [each["status"] for each in again] == ["succeeded", "queued"]
    changed = post("", asked | {"actions": shells("0", "x", "2")}, expect=409)
    assert "action 1 is not the one" in changed["detail"]


def test_a_bad_body_is_refused_by_name_and_queues_nothing(post, ledger):
    one = {"actions": shells("")}
    for body, words in [
        (shells(""), '{"actions": [...]}'),
        ({"action": []}, "actions"),
        ({"actions": shells("") * 1001}, "at most 1000"),
        (one | {"name": "a:b"}, "not a valid name"),
        (one | {"indexes": [0, 1]}, "indexes"),
        (one | {"indexes": [-1]}, "indexes"),
        # Its delivery would have Redis set aside 8 bytes for each place before it.
        (one | {"name": "b", "indexes": [40_000_000]}, "far past the batch's end"),
    ]:
        assert words in post("", body, expect=422)["detail"]
    assert "ids" in post("/results", {"ids": ["0" * 24 + ":in"]}, expect=422)["detail"]
    assert not list(ledger.admin.jobs())


def test_the_commands_work_through_a_gateway_by_its_policy(door, echoing, tmp_path, monkeypatch):
    (policy := tmp_path / "policy.toml").write_text("[profiles.theirs]")
    env = os.environ | {"GOLDCAGE_HOME": str(tmp_path)}
    monkeypatch.setenv("GOLDCAGE_POLICY", str(policy))
    env |= {"GOLDCAGE_URL": door.served.url, "GOLDCAGE_KEY": door.served.key("acme")}

    def command(*arguments, given=b""):
        argv = [sys.executable, "-m", "goldcage_infra", *arguments]
        done = subprocess.run(argv, env=env, input=given, capture_output=True, timeout=WAIT)
        assert done.returncode == 0, done.stderr
        return done.stdout

    assert command("run", "--profile", "theirs", "--", "true") == b""
    row = json.dumps(Action.shell("row", profile="theirs").to_json()).encode()
    assert json.loads(command("batch", "-", "--name", "b", given=row))["stdout"] == "row"
    (listed,) = json.loads(command("batches", "list", "--json"))
    assert (listed["tenant"], listed["delivered"]) == ("acme", {"succeeded": 1})
    assert echoing == ["", "row"]


def test_only_an_operator_lists_other_tenants_batches(post, door):
    post("", {"name": "b", "actions": shells("")}, "one")
    for operator, tenants in ((False, []), (True, ["one"])):
        with Client(door.served.url, key=door.served.key("other", operator)) as cage:
            assert [each.tenant for each in cage._backend.batches(everyones=True)] == tenants
            assert not cage.delete_batch("b")


def test_a_maps_longest_page_does_not_queue_behind_copies(post, door, monkeypatch):
    state, copies = door.served.state, []
    monkeypatch.setattr(state, "copy", lambda *work: copies.append(work) or state.call(*work))

    post("", {"actions": shells("true") * LONGEST_STRIDE})
    assert copies == []
    post("", {"actions": shells("true") * (batches.FEW + 1)})
    assert copies
