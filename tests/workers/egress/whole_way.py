"""A secret's whole way, through a real worker and sandbox, and a search of all that it passed."""

import base64
import json
from pathlib import Path

from pydantic import TypeAdapter

from goldcage import Action, Client, EgressDecision
from goldcage_core.policy import load_policy
from goldcage_infra.cli.policy import suggest
from goldcage_workers.egress.tls import Authority
from tests.support.collector import Collector, attributes
from tests.support.processes import answers, descendants
from tests.support.waiting import WAIT, until
from tests.workers.egress.support import VALUE, Server, echo_packed, leaks, reply

POLICY = """
[profiles.tracker]
min_risk = "{risk}"
hosts = ["127.0.0.1:{port}"]
secrets.TOKEN = {{ from = "env:REAL_TOKEN", hosts = ["127.0.0.1:{port}"] }}
"""
SCRIPT = """
set -e
curl -fsSi -H "Authorization: Bearer $TOKEN" $LISTED/echo $LISTED/packed | tee reply
curl -fsS -u "me:$TOKEN" $LISTED/basic
python3 -c '
import os, urllib.request as u
headers = {"Authorization": os.environ["TOKEN"]}
print(u.urlopen(u.Request(os.environ["LISTED"] + "/python", None, headers)).read())'
set +e
curl -sS -H "Authorization: $TOKEN" $UNLISTED; echo "direct $?"
curl -sS --location-trusted -H "Authorization: $TOKEN" $LISTED/away; echo "redirect $?"
curl -sS --noproxy '*' $UNLISTED; echo "round $?"
env
cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline >processes 2>/dev/null
tar -cf /tmp/all --exclude /tmp/all . /run /tmp /var/tmp /dev/shm ~ /etc/hosts 2>/dev/null
mv /tmp/all files
"""


def check(risk, runtime, fleet, redis_server, folder, monkeypatch):
    authority = Authority()
    context = authority.posing_as("127.0.0.1")
    with Server(context) as listed, Server(context) as unlisted, Collector() as collector:
        urls = {"LISTED": listed.port, "UNLISTED": unlisted.port}
        urls = {name: f"https://127.0.0.1:{port}" for name, port in urls.items()}
        away = reply(b"", f"Location: {urls['UNLISTED']}", status="302 Found")
        listed.routes = {"/packed": echo_packed, "/away": away}
        (folder / "ca.pem").write_bytes(authority.pem)
        (folder / "policy.toml").write_text(POLICY.format(risk=risk, port=listed.port))
        monkeypatch.setenv("GOLDCAGE_POLICY", str(folder / "policy.toml"))
        env = collector.env | {
            "REAL_TOKEN": VALUE,
            "GOLDCAGE_EGRESS_CA_FILE": folder / "ca.pem",
            "GOLDCAGE_AUDIT_SPOOL": folder / "audit/spool",
            "GOLDCAGE_AUDIT_ARCHIVE": folder / "audit/archive",
            "GOLDCAGE_LOG_LEVEL": "debug",
        }
        worker = fleet.start_worker(risk, slots=1, warm=1, runtime=runtime, env=env)
        outputs = ["reply", "processes", "files"]
        action = Action.shell(SCRIPT, profile="tracker", env=urls, outputs=outputs, timeout=WAIT)
        with Client(redis_server.url) as cage:
            result = cage.run(action, wait=2 * WAIT)
            assert (result.status, result.runtime) == ("succeeded", runtime), result
            files = b"".join(result.files[name] for name in outputs)
        children = b"".join(answers(descendants(worker), _environment))
        until(lambda: any(b"127.0.0.1" in each for each in collector.bodies["/v1/traces"]), "spans")
        worker.stop()

    basic = "Basic " + base64.b64encode(f"me:{VALUE}".encode()).decode()
    assert [each.headers["Authorization"] for each in listed.seen] == [
        *(f"Bearer {VALUE}", f"Bearer {VALUE}", basic, VALUE, VALUE)
    ]
    assert unlisted.connections == 0
    assert all(f"{way} 0\n" not in result.stdout_text for way in ("direct", "redirect", "round"))
    assert [
        (each.port, each.allowed, each.secrets, each.connections) for each in result.egress
    ] == [
        (listed.port, True, ("TOKEN",), 4),
        (unlisted.port, False, (), 2),
    ]

    entries = map(json.loads, _all_under(folder / "audit").splitlines())
    (recorded,) = (each["egress"] for each in entries if each["event"] == "ended")
    assert TypeAdapter(list[EgressDecision]).validate_python(recorded) == result.egress
    events = [attributes(event) for _, span in collector.spans() for event in span.events]
    assert [
        (each["goldcage.egress.port"], each["goldcage.egress.allowed"])
        for each in events
        if "goldcage.egress.port" in each
    ] == [(listed.port, True), (unlisted.port, False)]
    use = suggest.Use(load_policy(folder / "policy.toml"))
    use.add("default", action, result)
    assert use.reached == set(use.secrets["TOKEN"]["hosts"]) == {f"127.0.0.1:{listed.port}"}

    # Each place, with something that shows it to be the right one to search.
    places = {
        "output": (result.stdout + result.stderr, b"TOKEN=goldcage-placeholder-"),
        "files": (files, b"BEGIN CERTIFICATE"),
        "redis": (_all_under(redis_server.folder), b"listed in the profile"),
        "log": (worker.log.encode(), result.job_id.encode()),
        "spans": (b"".join(map(b"".join, collector.bodies.values())), b"listed in the profile"),
        "audit": (_all_under(folder / "audit"), b"listed in the profile"),
        "children": (children, b"PATH="),
    }
    for name, (data, sign) in places.items():
        assert (name, sign in data, leaks(data), b"PRIVATE KEY" in data) == (name, True, [], False)
    assert result.files["reply"].count(b"Bearer " + b"*" * len(VALUE)) == 3


def _all_under(folder):
    return b"".join(path.read_bytes() for path in folder.rglob("*") if path.is_file())


def _environment(process):
    return Path(f"/proc/{process.pid}/environ").read_bytes()
