"""A worker's sandboxes die and are cleared away, whatever becomes of the worker."""

import math
import secrets
import select
import signal
import subprocess
import time

from goldcage_workers.runtimes.host.cgroups import Cgroup, hierarchies
from goldcage_workers.runtimes.host.enclosures import Enclosures
from tests.support.processes import alive
from tests.support.remains import is_frozen
from tests.support.waiting import WAIT, until
from tests.workers.runtimes.host.owners import Owner


def test_a_killed_owner_leaves_nothing_and_others_are_untouched(tmp_path):
    with Owner("sleep", tmp_path) as owner, Owner("sleep", tmp_path) as other:
        watchdog = owner.watchdog()
        owner.kill()
        until(lambda: not alive([watchdog]))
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
    enclosures = Enclosures(tmp_path, "test")
    try:
        renewed, lifted, clock = (enclosures.create() for _ in range(3))
        processes = [enclosure.spawn(["sleep", "999"]) for enclosure in (renewed, lifted, clock)]
        until(lambda: all(enclosure.cgroup.pids() for enclosure in (renewed, lifted, clock)))
        soon = time.monotonic() + 2
        for enclosure, later in ((renewed, soon + 999), (lifted, math.inf), (clock, soon + 0.2)):
            enclosure.hold_until(soon)
            enclosure.hold_until(later)
        processes[2].wait(WAIT)
        assert [process.poll() for process in processes] == [None, None, -9]
    finally:
        enclosures.close()


def test_the_watchdog_has_none_of_the_workers_secrets(tmp_path, monkeypatch):
    monkeypatch.setenv("SOME_TOKEN", "secret")
    with Owner("sleep", tmp_path) as owner:
        assert "SOME_TOKEN" not in owner.watchdog().environ()


def test_a_killed_watchdog_is_replaced(tmp_path):
    with Owner("sleep", tmp_path) as owner:
        owner.kill_watchdog()
        owner.hold(0)
        until(lambda: not alive(owner.footprint.processes))
        assert owner.watchdog()


def test_a_sweep_takes_what_the_dead_left_and_nothing_of_the_living(tmp_path):
    with Owner("sleep", tmp_path) as dead, Owner("sleep", tmp_path) as frozen:
        frozen.kill_watchdog()
        frozen.process.send_signal(signal.SIGSTOP)
        dead.kill_watchdog()
        dead.kill()
        assert alive(dead.footprint.processes)

        assert Enclosures(tmp_path, "gvisor").sweep() == 1
        until(lambda: not dead.footprint.remains())
        assert Enclosures(tmp_path, "gvisor").sweep() == 0
        assert alive(frozen.footprint.processes)


def test_a_sweep_takes_what_the_last_release_left(tmp_path):
    """It kept no record of where its cgroups were, which was at the top of the tree."""
    folder = tmp_path / "run/gvisor/00000000" / secrets.token_hex(6)
    folder.mkdir(parents=True)
    parents = {name: root / "goldcage" for name, root in hierarchies()[1].items()}
    cgroup = Cgroup(folder.name, parents)
    for path in cgroup.paths.values():
        path.mkdir(parents=True, exist_ok=True)
    try:
        assert Enclosures(tmp_path, "gvisor").sweep() == 1
        assert not any(path.exists() for path in cgroup.paths.values())
    finally:
        cgroup.remove()


def test_a_suspended_sandbox_goes_on_when_it_is_held_again_and_can_still_be_killed(tmp_path):
    enclosures = Enclosures(tmp_path, "test")
    try:
        enclosure = enclosures.create()
        echo = enclosure.spawn(["cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
        until(enclosure.cgroup.pids)
        enclosure.hold_until(math.inf, suspend_at=0)
        until(lambda: is_frozen(enclosure.id))
        echo.stdin.write(b"still here\n")
        assert not select.select([echo.stdout], [], [], 0.1)[0]

        enclosures._watchdog.kill()  # Its successor must thaw what it did not freeze.
        enclosures._watchdog.wait()
        enclosure.hold_until(math.inf, suspend_at=time.monotonic() + 999)
        assert echo.stdout.readline() == b"still here\n"

        enclosure.hold_until(math.inf, suspend_at=0)
        until(lambda: is_frozen(enclosure.id))
        enclosure.hold_until(0, suspend_at=0)
        echo.communicate(timeout=WAIT)
        assert echo.returncode == -9
    finally:
        enclosures.close()
