"""However a VM ends, nothing of it is left: the `enclosures` fixture looks after each test."""

import math
import os
import signal
import time
from contextlib import closing
from dataclasses import replace

import pytest

from goldcage_workers.agent_link.sandbox import SandboxStartError
from goldcage_workers.runtimes.firecracker import Firecracker, machine
from goldcage_workers.runtimes.firecracker.image_files import ImageFiles
from goldcage_workers.runtimes.firecracker.jail import Jail
from goldcage_workers.runtimes.host.cgroups import Cgroup
from goldcage_workers.runtimes.host.host_disk import host_disk
from tests.support.remains import remains
from tests.support.waiting import SLOWNESS, until
from tests.workers.runtimes.firecracker.vm.support import Run, is_suspended, vmm_of

FOREVER = "echo began; while :; do read -t 1 <>/dev/ptmx; done"


@pytest.fixture
def configured(settings, monkeypatch):
    """Makes a runtime that boots cold, with other settings."""
    made = []

    def configured(**options):
        for name, value in {"max_snapshots": 0, **options}.items():
            monkeypatch.setenv(f"GOLDCAGE_FIRECRACKER_{name.upper()}", str(value))
        made.append(Firecracker(settings))
        return made[-1]

    yield configured
    for runtime in made:
        runtime.close()


def test_success(start, settings):
    vm = start()
    assert len(remains(vm.id)) >= 3, "a live VM has a cgroup, a jail and a process"
    run = Run(vm, "tr a-z A-Z <in >out", files={"in": lambda: [b"up"]}, outputs=["out"])
    assert (run.status, run.files) == ("succeeded", {"out": b"UP"})
    vm.destroy()
    assert remains(vm.id) == []


def test_no_descriptor_is_left_in_the_worker(start):
    before = len(os.listdir("/proc/self/fd"))
    start().destroy()
    assert len(os.listdir("/proc/self/fd")) <= before


def test_a_timeout(start):
    run = Run(start(), FOREVER, timeout=max(SLOWNESS / 2, 1))
    assert (run.status, run.text) == ("timed_out", "began\n")


def test_a_vmm_that_hangs_under_an_action(start):
    vm = start()
    run = Run(vm, FOREVER, on_output=vmm_of(vm).suspend, timeout=max(SLOWNESS / 2, 1))
    assert (run.status, run.text) == ("timed_out", "began\n")


def test_a_vmm_that_dies_under_an_action(start):
    vm = start()
    assert Run(vm, FOREVER, on_output=vmm_of(vm).kill).status == "lost"


def test_a_worker_that_stops_renewing_its_hold(start):
    vm = start()
    assert Run(vm, FOREVER, on_output=lambda: vm.hold_until(time.monotonic())).status == "lost"


def test_a_vm_that_was_suspended_under_an_action_goes_on(start):
    vm = start()

    def suspend_and_resume():
        vm.hold_until(math.inf, suspend_at=0)
        until(lambda: is_suspended(vm))
        vm.hold_until(math.inf)

    run = Run(vm, "echo began; sleep 1; echo ended", on_output=suspend_and_resume)
    assert (run.status, run.text) == ("succeeded", "began\nended\n")


def test_a_guest_that_panics(start, configured, shape):
    """This guest's kernel is told to panic where it would kill the action."""
    runtime = configured(kernel_args="sysctl.vm.panic_on_oom=2")
    vm = start(runtime, replace(shape, memory_mb=16))
    assert vm.origin == "boot"
    assert Run(vm, "b'x' * (64 << 20)", "python").status == "lost"
    until(vm.jail.exited)
    assert "Kernel panic" in vm.jail.last_words()


def test_a_guest_that_cannot_boot_is_explained(configured, shape, enclosures):
    runtime = configured(kernel_args="rdinit=/missing", max_snapshots=16)
    with pytest.raises(SandboxStartError, match=r"did not boot.*Kernel panic"):
        runtime.start(shape)
    assert len(enclosures) == 1, "a second boot would fail alike"


def test_a_vmm_that_hangs_as_it_starts(configured, shape, enclosures, monkeypatch):
    launch = Jail.launch

    def launch_and_freeze(jail, *arguments, **options):
        launch(jail, *arguments, **options)
        until((jail.root / "api.sock").exists)
        vmm_of(jail).suspend()

    monkeypatch.setattr(Jail, "launch", launch_and_freeze)
    with pytest.raises(SandboxStartError, match=r"did not boot within 3 s.*START_TIMEOUT"):
        configured(start_timeout=3).start(shape)
    assert enclosures


STEPS = {
    "making the jail": (Jail, "share"),
    "launching the jailer": (Jail, "launch"),
    "restoring": (machine, "restore"),
    "waking": (machine, "wake"),
    "running": (Run, "output"),
    "booting": (machine, "boot"),
    "saving a template": (ImageFiles, "write"),
}


def kill_a_worker(settings, shape, step, enclosures, folder, with_watchdog=False):
    """Runs a worker's part in a process that is killed right after `step`. Returns the VM's id."""
    owner, name = STEPS[step]
    real = getattr(owner, name)
    if (worker := os.fork()) == 0:
        try:
            host_disk.cache_clear()  # The parent's guard may have held its lock at the fork.
            runtime = Firecracker(settings)

            def then_die(*arguments, **options):
                real(*arguments, **options)
                (folder / "enclosure").write_text(enclosures[-1])
                if with_watchdog:
                    runtime._enclosures._watchdog.kill()
                    runtime._enclosures._watchdog.wait()
                os.kill(os.getpid(), signal.SIGKILL)

            setattr(owner, name, then_die)
            Run(runtime.start(shape), FOREVER)
        finally:
            os._exit(1)
    assert os.waitstatus_to_exitcode(os.waitpid(worker, 0)[1]) == -signal.SIGKILL
    return (folder / "enclosure").read_text()


@pytest.mark.parametrize("step", STEPS)
def test_a_worker_killed_after(step, private, shape, enclosures, tmp_path):
    if step in ("booting", "saving a template"):
        shape = replace(shape, memory_mb=16, disk_mb=7)
    templates = set(private.home.glob("firecracker/snapshots/*/"))
    enclosure = kill_a_worker(private, shape, step, enclosures, tmp_path)
    until(lambda: not remains(enclosure, private.home))
    with closing(Firecracker(private)) as successor:
        successor.sweep()
    assert set(private.home.glob("firecracker/snapshots/*/")) == templates


def test_a_worker_killed_with_its_watchdog_leaves_a_vm_that_ends_and_is_swept(
    start, runtime, settings, shape, enclosures, tmp_path
):
    bystander = start()
    enclosure = kill_a_worker(settings, shape, "running", enclosures, tmp_path, with_watchdog=True)
    until(lambda: not Cgroup(enclosure).pids(), "the VM to end by itself", 120)
    assert runtime.sweep() >= 1
    assert remains(enclosure) == []
    assert Run(bystander, "echo alive").text == "alive\n"
