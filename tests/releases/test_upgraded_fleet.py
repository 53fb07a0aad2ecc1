"""Today's fleet takes over from 926f843: its queued work, its clients and its last workers."""

import hashlib
import json
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from typer.testing import CliRunner

import goldcage
from goldcage import Action, Client, FileInfo, GoldcageError
from goldcage_core.config.settings import Settings
from goldcage_core.contract.ids import new_id
from goldcage_core.contract.operations import Open
from goldcage_core.ledger.jobs.submissions import Submission
from goldcage_core.policy import PolicyFile
from goldcage_infra.cli import app
from tests.releases.fixture import (
    FACTS,
    FOLDER,
    JOBS,
    KEYS,
    SESSIONS,
    check_out,
    read,
    restore,
)
from tests.support.doors import Door
from tests.support.fleet import Fleet
from tests.support.gateway import Gateway
from tests.support.redis_server import RedisServer
from tests.support.waiting import WAIT, until
from tests.workers.sessions.attached import sent
from tests.workers.sessions.support import rigged

pytestmark = pytest.mark.needs_setup

PROGRAM = Path(__file__).with_name("user_program.py")
MORE_POLICY = """
[profiles.light]
min_risk = "low"

[tenants.limited]
max_jobs = 1
"""


@pytest.fixture(scope="module")
def upgraded(tmp_path_factory):
    """Today's gateway and workers, started on the stored data."""
    folder = tmp_path_factory.mktemp("upgraded")
    (folder / "policy.toml").write_text((FOLDER / "policy.toml").read_text() + MORE_POLICY)
    with (
        RedisServer(folder / "redis") as redis,
        Fleet(redis.url, folder / "fleet") as fleet,
        pytest.MonkeyPatch.context() as patch,
    ):
        env = restore(redis, folder) | {"GOLDCAGE_POLICY": str(folder / "policy.toml")}
        patch.setenv("GOLDCAGE_STORE", env["GOLDCAGE_STORE"])
        patch.setenv("GOLDCAGE_POLICY", env["GOLDCAGE_POLICY"])
        # The stored home has no base image, so Linux actions need this host's.
        on_host = env | {
            "GOLDCAGE_HOME": Settings.load().home,
            "GOLDCAGE_AUDIT_SPOOL": folder / "home/audit/spool",
        }
        fleet.start_worker("low", env=env, runtime="wasm", warm=0)
        worker = fleet.start_worker(env=on_host)
        with Gateway(fleet, env) as gateway, Client(redis.url, tenant="acme") as cage:
            yield SimpleNamespace(
                fleet=fleet, env=env, on_host=on_host, worker=worker, gateway=gateway, cage=cage
            )


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    """A folder with the release's source, which must be in this clone's history."""
    return check_out(tmp_path_factory.mktemp("released"))


def result(upgraded, name):
    return upgraded.cage.job(JOBS[name]).result(WAIT)


def test_queued_jobs_run_and_a_delayed_one_waits(upgraded):
    queued = result(upgraded, "queued")
    assert (queued.stdout, dict(queued.files)) == (b"sorted\n", {"out": b"a\nb\n"})
    digest = hashlib.sha256(bytes(range(256)) * 4097).hexdigest()
    assert result(upgraded, "queued large").stdout_text == f"{digest}  -\n"
    assert result(upgraded, "due").stdout == b"due\n"
    assert upgraded.cage.job(JOBS["delayed"]).state() == "queued"


def test_a_queued_session_opens_and_takes_its_steps_and_file_calls(upgraded):
    assert result(upgraded, "queued open").status == "succeeded"
    assert result(upgraded, "queued write").status == "succeeded"
    assert result(upgraded, "queued read").files["content"] == b"held\xff"
    too_large = result(upgraded, "queued read over its limit")
    assert (too_large.status, too_large.exit_code) == ("failed", 27)
    assert json.loads(result(upgraded, "queued list").files["content"]) == [["a b.txt", "file", 5]]
    assert result(upgraded, "queued step").value == "'waited'"

    session = upgraded.cage.attach(SESSIONS["opening"])
    assert session.list("notes") == [FileInfo(name="a b.txt", kind="file", size=5)]
    shown = upgraded.gateway.http(KEYS["acme"]).delete(f"/v1/sessions/{session.id}").json()
    assert (shown["idle"], shown["lifetime"], shown["memory_mb"]) == (120, 1800, 256)


@pytest.mark.parametrize("name", ["local", "pushed"])
def test_an_image_runs_with_its_files_and_variables(upgraded, name):
    images = [*read("cli")["image list --json"]["output"], FACTS["pushed_image"]]
    ran = result(upgraded, f"queued {name}")
    assert ran.stdout_text == f"hello from {name}\n"
    assert f"ORIGIN={name}" in ran.stderr_text.split("\0")
    assert ran.image == {image["name"]: image["digest"] for image in images}[name]


def test_finished_jobs_are_retried_and_a_dead_letter_is_replayed(upgraded):
    http, then = upgraded.gateway.http(KEYS["acme"]), result(upgraded, "large")
    retried = http.post(f"/v1/jobs/{JOBS['large']}/retry").json()["id"]
    again = upgraded.cage.job(retried).result(WAIT)
    assert (again.stdout == then.stdout, dict(again.files) == dict(then.files)) == (True, True)

    replayed = upgraded.cage.job(http.post(f"/v1/jobs/{JOBS['dead letter']}/replay").json()["id"])
    assert next(replayed.logs(follow=True)).text == "began\n"
    replayed.cancel()
    assert http.get("/v1/jobs?dead=true").json()["jobs"] == []


def test_a_killed_workers_audit_chain_is_archived_whole(upgraded):
    (chain,) = (name for name in read("files") if name.startswith("home/") and "jsonl" in name)
    home, store = (Path(upgraded.env[f"GOLDCAGE_{name}"]) for name in ("HOME", "STORE"))
    until(lambda: not (home.parent / chain).exists(), "the chain to leave the spool")
    verify = ["audit", "verify", f"{store}/v1/audit", "--checkpoint", f"{FOLDER}/checkpoint.json"]
    done = CliRunner().invoke(app, verify, catch_exceptions=False)
    assert done.exit_code == 0, done.output


def run_program(upgraded, *selection, client, worker, **place):
    """Runs `user_program.py` with the package in the folder `client`."""
    given = place | {
        "redis": {"url": upgraded.fleet.url, "tenant": "acme"},
        "gateway": {"url": upgraded.gateway.url, "key": KEYS["acme"]},
        "revoked": KEYS["revoked"],
        "limited": upgraded.gateway.key("limited"),
        "client": str(client),
        "worker": worker.id,
        "wait": WAIT,
    }
    env = os.environ | {
        "GIVEN": json.dumps(given),
        "PYTHONPATH": str(client.parent),
        "PYTEST_ADDOPTS": "",
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
    }
    alone = [
        "--noconftest",
        "-c",
        os.devnull,
        "--rootdir",
        PROGRAM.parent,
        "-p",
        "no:cacheprovider",
    ]
    argv = [sys.executable, "-m", "pytest", *alone, "-x", "--tb=short", *selection, PROGRAM]
    done = subprocess.run(argv, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_released_client_works_with_todays_fleet(upgraded, released):
    run_program(upgraded, client=released / "producers/goldcage", worker=upgraded.worker)


def test_the_released_client_resumes_a_paused_session_without_knowing(upgraded, released):
    program = """import sys, goldcage
with goldcage.Client(sys.argv[1], tenant="acme") as cage:
    session = cage.attach(sys.argv[2])
    print(goldcage.__file__, session.state(), session.run(goldcage.Action.python("kept")).value)
"""
    with upgraded.cage.session(risk="medium") as session:
        session.run(Action.python("kept = 42"))
        session.pause()
        argv = [sys.executable, "-c", program, upgraded.fleet.url, session.id]
        env = os.environ | {"PYTHONPATH": str(released / "producers")}
        said = subprocess.check_output(argv, env=env, text=True, timeout=WAIT)
    assert said == f"{released}/producers/goldcage/__init__.py open 42\n"


def test_todays_client_and_gateway_work_with_a_released_worker(upgraded, released):
    parts = (str(released / part) for part in ("producers", "workers", "infra"))
    path = {"PYTHONPATH": os.pathsep.join(parts)}
    where = [sys.executable, "-c", "import goldcage_workers as w; print(w.__file__)"]
    assert subprocess.check_output(where, env=os.environ | path).startswith(bytes(released))
    # On bubblewrap, because that release does not start on later releases of gVisor.
    worker = upgraded.fleet.start_worker("low", env=upgraded.on_host | path, runtime="bubblewrap")
    run_program(
        upgraded,
        *("-k", "not adapters"),
        client=Path(goldcage.__file__).parent,
        worker=worker,
        profile="light",
        risk="low",
    )


def test_a_released_workers_session_refuses_a_process_and_a_port_and_goes_on(released, tmp_path):
    parts = (str(released / part) for part in ("producers", "workers", "infra"))
    with rigged("low", tmp_path) as rig:
        opening = Open.of(**rig.terms)
        policy = PolicyFile(rig.policy).current()
        receipt = rig.ledger.open_session(
            opening, policy, Submission(id=new_id(), tenant="default", lane="a")
        )
        # Sent before anyone knows which worker will hold the session.
        early = sent(rig, receipt, Action.shell("touch ran"))
        rig.worker(env={"PYTHONPATH": os.pathsep.join(parts)})
        assert rig.cage.job(receipt.id).result(WAIT).status == "succeeded"
        refused = early.result(WAIT)
        assert (refused.status, "upgrade the workers" in refused.error) == ("error", True)
        with pytest.raises(GoldcageError, match="runs no processes"):
            sent(rig, receipt, Action.shell("touch ran"))
        with Door(rig.redis.url, "http") as door, Client(**door.way()) as remote:
            for cage in (rig.cage, remote):
                with pytest.raises(GoldcageError, match=r"earlier release.*upgrade the workers"):
                    cage.attach(receipt.id).connect(8000)
        assert rig.cage.attach(receipt.id).list() == []
