"""A template that fails costs time, and never a job."""

import json
import shutil
import time
from contextlib import closing
from dataclasses import replace

import pytest

from goldcage_workers.agent_link.sandbox import SandboxStartError
from goldcage_workers.runtimes.firecracker import Firecracker, machine, templates
from goldcage_workers.runtimes.firecracker.microvm import MicroVm
from goldcage_workers.runtimes.firecracker.settings import FirecrackerSettings
from tests.workers.runtimes.firecracker.vm.support import Run, vmm_of


def test_a_template_that_will_not_load_gives_a_cold_boot_and_is_taken_again(private, start, caplog):
    for state in private.home.glob("firecracker/snapshots/*/state"):
        state.unlink()  # It is a link to the shared one.
        state.write_bytes(b"from another Firecracker")
        (state.parent / "manifest.json").unlink()
        (state.parent / "manifest.json").write_text(json.dumps(templates._manifest(state.parent)))
    with closing(Firecracker(private)) as runtime:
        cold = start(runtime)
        assert (cold.origin, Run(cold, "echo cold").text) == ("boot", "cold\n")
        assert "refused PUT /snapshot/load" in caplog.text
        again = start(runtime)
        assert (again.origin, Run(again, "echo again").text) == ("template", "again\n")


def test_a_template_whose_clone_wakes_and_then_hangs_is_not_kept(
    private, start, shape, monkeypatch, caplog
):
    hold = MicroVm.hold_until

    def hang(vm, deadline):
        assert deadline - time.monotonic() <= FirecrackerSettings.load().start_timeout
        vmm_of(vm).suspend()
        hold(vm, time.monotonic() + 1)

    small = replace(shape, memory_mb=16, disk_mb=7)
    kept = set(private.home.glob("firecracker/snapshots/*/"))
    with closing(Firecracker(private)) as runtime:
        with monkeypatch.context() as patch:
            patch.setattr(MicroVm, "hold_until", hang)
            assert start(runtime, small).origin == "boot"
        assert "did not run a trial action" in caplog.text
        assert set(private.home.glob("firecracker/snapshots/*/")) == kept
        again = start(runtime, small)
        assert (again.origin, Run(again, "echo again").text) == ("template", "again\n")


def test_with_no_room_for_a_template_vms_boot_cold_and_it_is_given_a_rest(
    private, shape, enclosures, monkeypatch, caplog
):
    nearly_full = shutil.disk_usage(private.home)._replace(free=100 << 20)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: nearly_full)
    monkeypatch.setattr(Firecracker, "_cold", lambda *_: "booted cold")
    with closing(Firecracker(private)) as runtime:
        assert [runtime.start(replace(shape, disk_mb=7)) for _ in range(4)] == ["booted cold"] * 4
    assert (caplog.text.count("MiB of free disk"), enclosures) == (2, [])


def test_a_worker_that_stops_in_a_restore_leaves_the_template_alone(private, shape, monkeypatch):
    manifests = set(private.home.glob("firecracker/snapshots/*/manifest.json"))
    runtime, wake = Firecracker(private), machine.wake

    def close_then_wake(*arguments):
        runtime.close()
        return wake(*arguments)

    monkeypatch.setattr(machine, "wake", close_then_wake)
    with pytest.raises(SandboxStartError, match="closed"):
        runtime.start(shape)
    assert set(private.home.glob("firecracker/snapshots/*/manifest.json")) == manifests
