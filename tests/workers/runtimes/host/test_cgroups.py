"""Limits as the kernel reports and enforces them, under this host's cgroup version."""

import os
import signal
import subprocess
import sys

import pytest

from goldcage_workers.runtimes.host.enclosures import Enclosures
from tests.support.processes import alive, child, stopped, with_pids
from tests.support.waiting import WAIT, until
from tests.workers.support import Footprint


@pytest.fixture
def enclosure(tmp_path):
    enclosures = Enclosures(tmp_path, "test")
    yield enclosures.create()
    enclosures.close()


def test_limits_are_read_back_from_the_kernel(enclosure):
    enclosure.cgroup.limit(memory_bytes=64 << 20, cpus=0.25, pids=9)
    files = {
        1: {"memory.limit_in_bytes": "67108864", "cpu.cfs_quota_us": "25000", "pids.max": "9"},
        2: {"memory.max": "67108864", "cpu.max": "25000 100000", "pids.max": "9"},
    }[enclosure.cgroup.version]
    for name, value in files.items():
        assert (enclosure.cgroup.paths[name.split(".")[0]] / name).read_text().strip() == value


def test_a_process_is_inside_from_its_first_instruction(enclosure):
    process = enclosure.spawn(["cat", "/proc/self/cgroup"], stdout=subprocess.PIPE)
    lines = process.communicate()[0].decode().splitlines()
    joined = [line for line in lines if line.endswith(f"/goldcage/{enclosure.id}")]
    assert len(joined) == len(set(enclosure.cgroup.paths.values()))


def test_nothing_runs_if_its_cgroup_is_gone(enclosure, tmp_path):
    enclosure.cgroup.remove()
    assert (
        enclosure.spawn(["touch", str(tmp_path / "ran")], stderr=subprocess.DEVNULL).wait(WAIT) != 0
    )
    assert not (tmp_path / "ran").exists()


def test_a_kill_for_memory_is_counted_with_what_was_used(enclosure):
    enclosure.cgroup.limit(memory_bytes=32 << 20)
    assert enclosure.cgroup.oom_kills() == 0
    assert enclosure.spawn([sys.executable, "-Sc", "b'x' * (256 << 20)"]).wait(WAIT) == -9
    assert enclosure.cgroup.oom_kills() > 0
    assert 24 << 20 < enclosure.cgroup.peak_bytes() < 40 << 20
    assert enclosure.cgroup.cpu_seconds() > 0


def test_destroying_ends_processes_that_left_their_session_and_can_be_repeated(enclosure):
    enclosure.spawn(["sh", "-c", "setsid sleep 999 & setsid sleep 999 &"]).wait(WAIT)
    until(lambda: len(enclosure.cgroup.pids()) == 2)
    footprint = Footprint(enclosure.folder)
    enclosure.destroy()
    enclosure.destroy()
    until(lambda: not footprint.remains())
    assert (
        enclosure.cgroup.pids(),
        enclosure.cgroup.oom_kills(),
        enclosure.cgroup.cpu_seconds(),
    ) == ([], 0, 0)


def test_no_process_lives_to_report_the_killing_of_another(enclosure, monkeypatch):
    """An agent would report it as the action's own ending."""
    parent = enclosure.spawn(["sh", "-c", "sleep 999 & wait; echo ended"], stdout=subprocess.PIPE)
    sleeper, watcher, send = child(parent, "sleep 999"), with_pids([parent.pid]), os.kill

    def slowly(pid, number):
        send(pid, number)
        if (pid, number) == (sleeper.pid, signal.SIGKILL):
            until(lambda: stopped(watcher) or not alive(watcher), "the parent to stop or end")

    with monkeypatch.context() as patch:
        # The order in which they are listed once process ids have wrapped around.
        patch.setattr(type(enclosure.cgroup), "pids", lambda _: [sleeper.pid, parent.pid])
        patch.setattr(os, "kill", slowly)
        enclosure.cgroup.kill()
    assert (parent.communicate(timeout=WAIT)[0], parent.returncode) == (b"", -9)
