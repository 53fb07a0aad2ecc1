"""A worker's sandboxes die and are cleared away, whatever becomes of the worker."""

import math
import signal
import time

from goldcage_workers.sandboxes.cells import Cells
from tests.sandboxes.owners import Owner
from tests.support.processes import alive
from tests.support.waiting import WAIT, until


def test_a_killed_owner_leaves_nothing_and_others_are_untouched(tmp_path):
    with Owner("sleep", tmp_path) as owner, Owner("sleep", tmp_path) as other:
        warden = owner.warden()
        owner.kill()
        until(lambda: not alive([warden]))
        assert owner.footprint.remains() == []
        assert not owner.footprint.folder.parent.exists()
        assert alive(other.footprint.processes)


def test_a_frozen_owners_sandbox_dies_at_its_deadline(tmp_path):
    with Owner("sleep", tmp_path) as owner:
        owner.hold(1)
        owner.process.send_signal(signal.SIGSTOP)
        until(lambda: not alive(owner.footprint.processes))
        assert owner.process.poll() is None


def test_a_later_hold_replaces_an_earlier_one(tmp_path):
    cells = Cells(tmp_path, "test")
    try:
        renewed, lifted, clock = (cells.create() for _ in range(3))
        processes = [cell.spawn(["sleep", "999"]) for cell in (renewed, lifted, clock)]
        until(lambda: all(cell.cgroup.pids() for cell in (renewed, lifted, clock)))
        soon = time.monotonic() + 2
        for cell, later in ((renewed, soon + 999), (lifted, math.inf), (clock, soon + 0.2)):
            cell.hold_until(soon)
            cell.hold_until(later)
        processes[2].wait(WAIT)
        assert [process.poll() for process in processes] == [None, None, -9]
    finally:
        cells.close()


def test_the_warden_has_none_of_the_workers_secrets(tmp_path, monkeypatch):
    monkeypatch.setenv("SOME_TOKEN", "secret")
    with Owner("sleep", tmp_path) as owner:
        assert "SOME_TOKEN" not in owner.warden().environ()


def test_a_killed_warden_is_replaced(tmp_path):
    with Owner("sleep", tmp_path) as owner:
        owner.kill_warden()
        owner.hold(0)
        until(lambda: not alive(owner.footprint.processes))
        assert owner.warden()


def test_a_sweep_takes_what_the_dead_left_and_nothing_of_the_living(tmp_path):
    with Owner("sleep", tmp_path) as dead, Owner("sleep", tmp_path) as frozen:
        frozen.kill_warden()
        frozen.process.send_signal(signal.SIGSTOP)
        dead.kill_warden()
        dead.kill()
        assert alive(dead.footprint.processes)

        assert Cells(tmp_path, "gvisor").sweep() == 1
        until(lambda: not dead.footprint.remains())
        assert Cells(tmp_path, "gvisor").sweep() == 0
        assert alive(frozen.footprint.processes)
