"""Every drill holds on the real runtimes, and fails on a weakened one.

Firecracker's turn is too slow in the lab for `make test`: it is `make drill-firecracker`,
which `make test-full` runs.
"""

import json
import os
import socket
import subprocess
import sys
from contextlib import closing, suppress

import pytest

from goldcage import Result, Risk, Status
from goldcage_infra.drill import modules, processes
from goldcage_infra.drill.canaries import Canaries
from goldcage_infra.drill.judge import run_drills
from tests.infra.drill.weak import Weak
from tests.support.dockerd import Dockerd
from tests.support.waiting import until


def assert_every_drill_holds(driver, env=None):
    argv = [sys.executable, "-m", "goldcage_infra", "drill", "--runtime", driver]
    done = subprocess.run(argv, capture_output=True, text=True, env=os.environ | (env or {}))
    *lines, summary = done.stdout.splitlines() or [done.stderr]
    assert [line for line in lines if line.split()[1] != "held"] == []
    assert (done.returncode, summary) == (0, f"{len(lines)} held, 0 failed")


@pytest.mark.timeout(600)
@pytest.mark.parametrize("driver", ["gvisor", "bubblewrap", "wasm"])
@pytest.mark.needs_setup
def test_every_drill_holds(driver):
    assert_every_drill_holds(driver)


@pytest.mark.timeout(600)
@pytest.mark.slow
def test_every_drill_holds_through_docker():
    with Dockerd() as daemon:
        assert_every_drill_holds("gvisor-docker", daemon.env)


@pytest.mark.parametrize(
    "drill",
    [*processes.DRILLS, *processes.AS_ROOT[-2:], *modules.DRILLS],
    ids=lambda each: f"{each.kind} {each.name}",
)
@pytest.mark.needs_setup
def test_each_drill_fails_on_a_weakened_set_up(drill, tmp_path):
    with Canaries() as canaries, closing(Weak(tmp_path, canaries)) as weak:
        (verdict,) = run_drills([drill], weak.run, Risk.LOW, canaries)
    assert verdict.failure
    assert "could not be tried" not in verdict.failure


def test_a_drill_that_never_ran_has_not_held():
    nothing = Result(job_id="", risk=Risk.LOW, status=Status.ERROR, error="no sandbox")
    with Canaries() as canaries:
        verdicts = list(run_drills(processes.DRILLS, lambda _: nothing, Risk.LOW, canaries))
    assert len(verdicts) >= 30
    assert all(verdict.failure for verdict in verdicts)


def test_the_canaries_pass_over_a_port_that_is_taken_for_udp(monkeypatch):
    create_server, offered = socket.create_server, []

    def first_is_taken(address):
        offered.append(server := create_server(address))
        if len(offered) == 1:
            with suppress(OSError):  # Then it is taken already.
                rival.bind(server.getsockname())
        return server

    monkeypatch.setattr(socket, "create_server", first_is_taken)
    with socket.socket(type=socket.SOCK_DGRAM) as rival, Canaries() as canaries:
        assert offered[0].fileno() == -1
        rival.sendto(b"x", ("127.0.0.1", int(canaries.whereabouts()["PORT"])))
        assert until(canaries.disturbance) == "the listener was reached"


@pytest.mark.needs_setup
def test_with_nothing_to_drill_it_exits_1_and_says_why(tmp_path, monkeypatch):
    monkeypatch.setenv("GOLDCAGE_HOME", str(tmp_path))
    argv = [sys.executable, "-m", "goldcage_infra", "drill", "--risk", "medium", "--json"]
    done = subprocess.run(argv, capture_output=True)
    assert done.returncode == 1
    assert "goldcage setup" in json.loads(done.stdout)["runtimes"][0]["problem"]
