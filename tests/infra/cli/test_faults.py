"""A host or a Redis that is not right gives one line, with the mend."""

import os
import shutil
import socket
import sys

import pytest

from goldcage_core.errors import HostError
from goldcage_infra.embedded.redis_server import RedisServer
from goldcage_infra.host import need_root
from tests.support.environment import CHOSEN_RUNSC

NEEDS_REDIS = [
    (("run", "true"), 125),
    (("jobs",), 1),
    pytest.param(("worker", "--risk", "medium"), 1, marks=pytest.mark.needs_setup),
]
NEEDS_HOST = [(("run", "true"), 125), (("dev",), 1)]


@pytest.fixture
def no_redis():
    """A port that is ours and that nothing listens on."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield {"GOLDCAGE_REDIS_URL": f"redis://:hunter2@127.0.0.1:{held.getsockname()[1]}"}


@pytest.mark.parametrize(("command", "code"), [*NEEDS_REDIS, (("control",), 1)])
def test_no_redis(alone, no_redis, command, code):
    line = alone.refusal(*command, code=code, env=no_redis)
    assert "cannot reach Redis" in line
    assert "GOLDCAGE_REDIS_URL" in line
    assert "hunter2" not in line


@pytest.mark.parametrize(("command", "code"), NEEDS_REDIS)
def test_a_wrong_password(cli, command, code):
    url = cli.url.replace("unix://", "unix://somebody:hunter2@")
    line = cli.refusal(*command, code=code, env={"GOLDCAGE_REDIS_URL": url})
    assert "refused the password" in line
    assert "hunter2" not in line


@pytest.mark.parametrize(("command", "code"), NEEDS_HOST)
@pytest.mark.needs_setup
def test_a_missing_runsc(alone, command, code):
    (alone.home / "bin").unlink()
    alone.env.pop(CHOSEN_RUNSC, None)
    tools = alone.folder / "tools"
    tools.mkdir()
    for tool in ("redis-server", "setpriv"):
        (tools / tool).symlink_to(shutil.which(tool))
    line = alone.refusal(*command, code=code, env={"PATH": str(tools)})
    assert "runsc" in line
    assert "goldcage setup" in line


@pytest.mark.parametrize(("command", "code"), NEEDS_HOST)
@pytest.mark.needs_setup
def test_a_missing_image(alone, command, code):
    (alone.home / "images").unlink()
    line = alone.refusal(*command, code=code)
    assert "image 'base'" in line
    assert "goldcage setup" in line


def test_a_missing_redis_server(monkeypatch):
    monkeypatch.setattr(shutil, "which", lambda _: None)
    with pytest.raises(HostError, match=r"redis-server is not installed.* setup"):
        RedisServer("unused", data=None, memory_mb=16, output=None)


def test_no_fleet(alone):
    assert "goldcage dev" in alone.refusal("queues")


@pytest.mark.needs_setup
def test_a_user_is_given_a_sudo_line_that_works(monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    monkeypatch.setattr(os, "environ", {"GOLDCAGE_HOME": "/srv/cage"})
    with pytest.raises(HostError) as refusal:
        need_root("setup")
    program = os.path.join(os.path.dirname(sys.executable), "goldcage")
    assert f"sudo --preserve-env=GOLDCAGE_HOME {program} " in str(refusal.value)


@pytest.mark.needs_setup
def test_doctor_tries_each_risk(cli):
    report = cli.json("doctor")
    risks = {finding["risk"]: finding for finding in report["risks"]}
    assert (risks["medium"]["ok"], risks["medium"]["runtime"]) == (True, "gvisor")
    assert not risks["high"]["ok"]
    assert risks["high"]["problem"]
    assert report["redis"]["workers"] > 0
    assert report["redis"]["advice"] == []


@pytest.mark.parametrize("command", ["doctor", "worker"])
def test_a_misspelt_runtime(cli, command):
    assert "did you mean 'gvisor'" in cli.refusal(command, "--runtime", "gviser")


@pytest.mark.needs_setup
def test_doctor_is_not_fooled_by_a_runsc_that_only_answers_version(alone):
    fake = alone.folder / "runsc"
    fake.write_text('#!/bin/sh\n[ "$1" = --version ] && echo runsc version release-20240729.0\n')
    fake.chmod(0o755)
    report = alone.json(
        "doctor", "--runtime", "gvisor", code=1, env={"GOLDCAGE_GVISOR_RUNSC": fake}
    )
    assert [finding["ok"] for finding in report["risks"]] == [False]


@pytest.mark.needs_setup
def test_doctor_warns_of_a_redis_that_could_lose_jobs(alone):
    with (alone.folder / "log").open("w+b") as log:
        redis = RedisServer(f"test-{os.getpid()}", data=None, memory_mb=16, output=log)
        redis.start()
        try:
            redis.wait_until_ready()
            env = {"GOLDCAGE_REDIS_URL": redis.url}
            lines = alone("doctor", "--risk", "medium", env=env).stdout.decode().splitlines()
        finally:
            redis.stop()
            redis.join()
    advice = " ".join(line for line in lines if line.split()[1] == "advice")
    assert "appendonly" in advice


@pytest.mark.needs_setup
def test_doctor_fails_without_the_default_risk_whatever_else_works(alone):
    done = alone("doctor", code=1, env={"GOLDCAGE_GVISOR_RUNSC": "/absent/runsc"})
    assert b"/absent/runsc" in done.stdout


def test_doctor_fails_on_a_redis_that_cannot_be_reached(alone, no_redis):
    done = alone("doctor", "--risk", "medium", code=1, env=no_redis)
    assert b"cannot reach Redis" in done.stdout
