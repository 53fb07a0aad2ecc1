"""A real worker in a cgroup with limits, as in a container or a systemd unit."""

import secrets
import subprocess
import sys
from pathlib import Path

import pytest

from goldcage import Action
from goldcage_workers.runtimes.host.cgroups import PARENT, Cgroup, hierarchies, make_parent
from goldcage_workers.runtimes.host.enclosures import Enclosures
from tests.support.fleet import Fleet
from tests.support.paths import CHECKOUT
from tests.support.processes import alive, child, wait_until_gone, with_pids
from tests.support.waiting import WAIT, until

MIB = 1 << 20
HOG = "held = [bytearray(b'x') * (1 << 20) for _ in range(450)]"


class Cap:
    """A cgroup of 400 MiB and under one processor, and a Python that starts in it."""

    def __init__(self, folder):
        make_parent()
        self.cgroup = Cgroup(f"goldcage-test-{secrets.token_hex(4)}", hierarchies()[1])
        self.cgroup.create()
        self.cgroup.limit(memory_bytes=400 * MIB, cpus=0.9)
        joins = "".join(f"echo 0 >{path}/cgroup.procs\n" for path in self.folders())
        self.python = folder / "python"
        self.python.write_text(f'#!/bin/sh -e\n{joins}exec {sys.executable} "$@"\n')
        self.python.chmod(0o755)

    def folders(self):
        return set(self.cgroup.paths.values())

    def sandboxes(self):
        parents = {name: path / PARENT for name, path in self.cgroup.paths.items()}
        return [Cgroup(each.name, parents) for each in parents["pids"].iterdir() if each.is_dir()]

    def remove(self):
        for top in self.folders():
            for inner in sorted((each for each in top.rglob("*") if each.is_dir()), reverse=True):
                Cgroup(inner.name, dict.fromkeys(self.cgroup.paths, inner.parent)).remove()
        self.cgroup.remove()


@pytest.fixture
def cap(tmp_path):
    made = Cap(tmp_path)
    yield made
    made.remove()


@pytest.fixture
def worker(cap, redis_server, tmp_path, monkeypatch):
    with Fleet(redis_server.url, tmp_path / "fleet") as fleet:
        with monkeypatch.context() as patch:
            patch.setattr(sys, "executable", str(cap.python))
            started = fleet.start("worker", env={"GOLDCAGE_WORKER_LEASE": 600})
        started.wait_for("worker ready")
        yield started


def test_sandboxes_live_within_the_workers_limits(cap, worker, cage, ledger):
    (said,) = until(ledger.admin.workers, "a heartbeat")
    assert (said.slots, said.most_memory_mb) == (2, 512)
    name = "memory.limit_in_bytes" if cap.cgroup.version == 1 else "memory.max"
    assert int((cap.cgroup.paths["memory"] / PARENT / name).read_text()) // MIB == 266

    # Each is within its own ceiling, and asks for more processors than the worker has.
    hogs = cage.map([Action.python(HOG, cpus=2, timeout=WAIT)] * 2, 2 * WAIT)
    assert [each.status for each in hogs] == ["out_of_memory"] * 2
    assert cage.run(Action.shell("true", timeout=WAIT), WAIT).status == "succeeded"
    assert worker.process.poll() is None


def test_what_a_dead_worker_left_in_its_cgroup_is_swept_from_outside(cap, tmp_path):
    script = "tests.workers.runtimes.host.owner"
    argv = [cap.python, "-m", script, "sleep", tmp_path]
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "cwd": CHECKOUT}
    with subprocess.Popen(argv, **options) as owner:
        owner.stdout.readline()
        (sandbox,) = cap.sandboxes()
        (process,) = with_pids(sandbox.pids())
        assert Path(f"/proc/{process.pid}/oom_score_adj").read_text() == "1000\n"
        watchdog = child(owner, "watchdog")
        watchdog.kill()
        wait_until_gone([watchdog])
        owner.kill()
    assert alive([process])
    assert Enclosures(tmp_path, "gvisor").sweep() == 1
    assert not cap.sandboxes()
