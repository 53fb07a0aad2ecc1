"""Real jobs on a real worker, as the log and the report show them."""

import json
import shutil

import pytest

from goldcage import Action, Client, EgressDecision
from goldcage_core.policy import load_policy
from tests.core.audit.support import entries, entry
from tests.support.waiting import WAIT, until

POLICY = """
[profiles.tracker]
hosts = ["api.example.com"]
secrets.TOKEN = { from = "env:TOKEN", hosts = ["api.example.com"] }
[[rules]]
name = "no mining"
text = ["xmrig"]
deny = true
[[rules]]
labels = ["pii"]
min_risk = "high"
"""
PAYLOAD = "zebra-4711"


def in_redis(client):
    readers = {
        b"string": client.get,
        b"hash": client.hgetall,
        b"set": client.smembers,
        b"list": lambda key: client.lrange(key, 0, -1),
        b"zset": lambda key: client.zrange(key, 0, -1),
        b"none": lambda key: None,
    }
    return repr({key: readers[client.type(key)](key) for key in client.scan_iter()})


@pytest.mark.needs_setup
def test_a_job_is_recorded_and_deleting_it_leaves_only_the_record(
    cli, home, fleet, ledger, redis_server
):
    (policy := cli.folder / "policy.toml").write_text(POLICY)
    worker = fleet.start_worker(warm=0, env={"GOLDCAGE_HOME": home, "GOLDCAGE_POLICY": policy})
    action = Action.shell(
        f"echo {PAYLOAD} | tee out >&2; exit 3",
        env={PAYLOAD: PAYLOAD},
        files={PAYLOAD: PAYLOAD},
        labels={PAYLOAD: PAYLOAD},
        args=[PAYLOAD],
        stdin=PAYLOAD,
        key=PAYLOAD,
        outputs=["out"],
    )
    with Client(fleet.url, tenant="acme") as cage:
        result = cage.run(action, WAIT)
        digest = ledger.results.standing(result.job_id).job.digest
        denied = cage.run(Action.shell(f"xmrig {PAYLOAD}"), WAIT)
        raised = cage.submit(Action.shell("true", labels=["pii"]))
        until(lambda: ledger.results.standing(raised.id).job.risk == "high", "the job to go up")
    (cli.folder / "kept.json").write_bytes(cli("audit", "checkpoint").stdout)

    assert PAYLOAD in in_redis(redis_server.client)
    cli("jobs", "delete", result.job_id, denied.job_id, env={"GOLDCAGE_REDIS_URL": fleet.url})
    assert PAYLOAD not in in_redis(redis_server.client)
    assert worker.stop() == 0
    assert cli.json("audit", "verify", "--checkpoint", "kept.json")["unclosed"] == []
    assert PAYLOAD not in json.dumps(entries(home))

    exported = cli("audit", "export", "--job", result.job_id).stdout.splitlines()
    events = {each["event"]: each for each in map(json.loads, exported)}
    facts = {
        "tenant": "acme",
        "digest": digest,
        "policy": load_policy(policy).digest,
        "risk": "medium",
        "reasons": result.reasons,
        "image_digest": result.image,
        "runtime": "gvisor",
        "trace_id": result.trace_id,
    }
    assert facts.items() <= events["began"].items()
    assert (facts | {"status": "failed", "exit_code": 3}).items() <= events["ended"].items()
    assert {
        (each["job_id"], each["event"], each["risk"], each.get("denial"))
        for each in entries(home)
        if each.get("job_id") in (denied.job_id, raised.id) and each["event"] != "deleted"
    } == {
        (denied.job_id, "ended", "medium", "denied by rule 'no mining' of the policy"),
        (raised.id, "sent_up", "high", None),
    }


@pytest.mark.needs_setup
def test_what_cannot_be_recorded_does_not_run_and_spends_no_try(cage, home, fleet, ledger):
    fleet.start_worker(warm=0, env={"GOLDCAGE_HOME": home, "GOLDCAGE_MAX_TRIES": 1})
    shutil.rmtree(home / "audit/spool")
    job = cage.submit(Action.shell("echo ran"))
    why = until(lambda: ledger.results.standing(job.id).job.postponed, "it to be given back")
    assert "cannot write the audit log" in why
    (attempt,) = ledger.results.standing(job.id).job.attempts
    assert (job.state(), attempt.began, list(job.logs())) == ("queued", None, [])


def test_the_report_shows_the_controls_and_the_evidence_and_claims_no_more(cli, open_log):
    (policy := cli.folder / "policy.toml").write_text(POLICY)
    cli.env["GOLDCAGE_POLICY"] = str(policy)
    egress = [
        EgressDecision(host="api.example.com", port=443, allowed=True, reason="", secrets=("T",)),
        EgressDecision(host="example.net", port=443, allowed=False, reason="", connections=2),
    ]
    with open_log() as log:
        log.record(entry(1, policy=load_policy(policy).digest, runtime="gvisor"))
        log.record(entry(1, event="ended", status="succeeded", egress=egress))
        log.record(entry(2, policy="older", tenant="\x1b[2J"))
    text = cli("audit", "report").stdout.decode()
    for line in [
        "does not show compliance",
        "Secret TOKEN: in the Authorization header, to api.example.com",
        "rule 'no mining' denies on text [\"xmrig\"]",
        "Actions begun: 2;",
        "Begun under another policy than the one above: 1",
        "Connections: 2 refused, 1 allowed",
        "The log is intact",
    ]:
        assert line in text
    assert "\x1b" not in text
    assert cli.json("audit", "report")["evidence"]["endings"] == {"succeeded": 1}
