"""Real gVisor sandboxes. The first tests run on each way that one can be started."""

import os
import signal
import threading
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

from goldcage_core.config.settings import Settings
from goldcage_core.errors import HostError, InvalidAction
from goldcage_workers.agent_link import bundle
from goldcage_workers.agent_link.sandbox import SandboxStartError
from goldcage_workers.runtimes.gvisor import Gvisor, launch
from goldcage_workers.runtimes.gvisor.processors import USUAL_SLACK
from goldcage_workers.runtimes.gvisor.sandbox import OVERHEAD_MB
from goldcage_workers.runtimes.host.cgroups import Cgroup
from tests.support.processes import alive, those
from tests.support.waiting import SLOWNESS, until
from tests.workers.runtimes.host.owners import Owner
from tests.workers.stepping import Stepping
from tests.workers.support import Footprint, Recorder, kernels, run, say, slacks

each_variant = pytest.mark.parametrize("gvisor", ["usual", "gofer", "later"], indirect=True)


@each_variant
def test_an_action_runs_under_gvisor_and_leaves_nothing(gvisor, shape):
    sandbox = gvisor.start(shape)
    footprint = Footprint(sandbox.enclosure.folder)
    script = """
        id -u; dmesg | head -1; cat - in >out; ls -l out >/dev/null && stat -c %U out
        touch /new 2>/dev/null || echo read-only
        python3 -c 'import socket; print(socket.if_nameindex())'
    """
    inputs = {"stdin": lambda: [b"1"], "files": {"in": lambda: [b"2"]}, "outputs": ["out"]}
    outcome, sink = run(sandbox, script, "shell", **inputs)
    uid, kernel, *rest = sink.streams["stdout"].decode().splitlines()
    assert (outcome.exit_code, sink.files, sink.streams["stderr"]) == (0, {"out": b"12"}, b"")
    assert (uid, rest) == ("1000", ["sandbox", "read-only", "[(1, 'lo')]"])
    assert "gVisor" in kernel
    sandbox.destroy()
    sandbox.destroy()
    until(lambda: not footprint.remains())


@each_variant
def test_scratch_space_is_on_disk_and_ends_in_enospc(gvisor, shape):
    sandbox = gvisor.start(replace(shape, memory_mb=32, disk_mb=128))
    outcome, sink = run(sandbox, "head -c 200M /dev/zero >big; wc -c <big", "shell")
    assert outcome.status == "succeeded"
    assert b"No space left" in sink.streams["stderr"]
    assert (32 + OVERHEAD_MB) << 20 < int(sink.streams["stdout"]) <= 128 << 20


@each_variant
@pytest.mark.parametrize(
    ("script", "timeout", "status"),
    [
        ("b'x' * (512 << 20)", 60, "out_of_memory"),
        ("import os\nos.fork() or os.setsid()\nwhile True: pass", 3, "timed_out"),
    ],
)
def test_a_limit_keeps_the_output_and_leaves_nothing(gvisor, shape, script, timeout, status):
    sandbox = gvisor.start(replace(shape, memory_mb=64))
    footprint = Footprint(sandbox.enclosure.folder)
    outcome, sink = run(sandbox, f"print('so far')\n{script}", timeout=timeout * SLOWNESS)
    assert (outcome.status, sink.streams["stdout"], sandbox.spoiled) == (status, b"so far\n", True)
    sandbox.destroy()
    until(lambda: not footprint.remains())


@each_variant
def test_gvisors_kernel_has_no_privilege_on_the_host(gvisor, shape):
    footprint = Footprint(gvisor.start(shape).enclosure.folder)
    [kernel] = kernels(footprint.processes)
    lines = Path(f"/proc/{kernel.pid}/status").read_text().splitlines()
    status = dict(line.split(":", 1) for line in lines)
    assert (int(status["CapEff"], 16), int(status["Seccomp"])) == (0, 2)
    assert kernel.uids().effective != 0
    assert os.readlink(f"/proc/{kernel.pid}/ns/net") != os.readlink("/proc/self/ns/net")


def test_a_killed_owner_leaves_nothing(home):
    with Owner("gvisor", home) as owner:
        owner.kill()
        until(lambda: not owner.footprint.remains())


def test_a_frozen_owners_sandbox_dies_at_its_deadline(home):
    with Owner("gvisor", home) as owner:
        owner.hold(0.5)
        owner.process.send_signal(signal.SIGSTOP)
        until(lambda: not alive(owner.footprint.processes))


def test_a_sandbox_ends_by_itself_when_owner_and_watchdog_are_both_killed(home):
    with Owner("gvisor", home) as owner:
        owner.kill_watchdog()
        owner.kill()
        until(lambda: not alive(owner.footprint.processes))
        assert Gvisor(Settings(home=home)).sweep() == 1
        assert owner.footprint.remains() == []


def test_a_kill_from_another_thread_returns_the_output_so_far(gvisor, shape):
    sandbox = gvisor.start(shape)
    sink = Recorder(lambda data: threading.Thread(target=sandbox.kill).start())
    outcome, _ = run(sandbox, "printf 'head and tail'; sleep 999", "shell", sink, max_output=14)
    assert (outcome.status, sink.streams["stdout"]) == ("lost", b"head and tail")


def test_an_action_does_not_start_unless_the_sink_agrees(gvisor, shape):
    class Refusing(Recorder):
        def beginning(self):
            raise LookupError

    sandbox = gvisor.start(shape)
    with pytest.raises(LookupError):
        run(sandbox, "print('ran')", sink=Refusing())
    sandbox.stream.settimeout(0.5)
    with pytest.raises(TimeoutError):
        sandbox.stream.recv(1)


def test_the_cpu_limit_holds(gvisor, shape):
    sandbox = gvisor.start(replace(shape, cpus=0.2))
    sandbox.reset_usage()
    began = time.monotonic()
    run(sandbox, "while :; do :; done", "shell", timeout=1.5)
    assert 0 < sandbox.consumed().cpu_seconds < 0.2 * (time.monotonic() - began) + 0.1


def test_it_counts_the_processors_that_it_may_use_and_runs_on_any(gvisor, shape):
    sandbox = gvisor.start(shape)
    assert say(sandbox, "import os; print(os.cpu_count(), os.sched_getaffinity(0))") == "1 {0}\n"
    for thread in sandbox.enclosure.cgroup.threads():
        with suppress(ProcessLookupError):
            assert os.sched_getaffinity(thread) == os.sched_getaffinity(0)
    assert slacks(sandbox) == {USUAL_SLACK}


def test_a_python_of_another_version_compiles_the_agent(gvisor, shape, monkeypatch):
    other = SimpleNamespace(implementation=SimpleNamespace(cache_tag="cpython-399"))
    monkeypatch.setattr(bundle, "sys", other)
    monkeypatch.setattr(bundle, "MAGIC_NUMBER", b"\xff\xff\r\n")
    script = "import sys; print(len(sys.meta_path), [m for m in sys.modules if 'goldcage' in m])"
    assert say(gvisor.start(shape), script) == "3 []\n"


def test_forking_without_end_stays_inside_the_limits(gvisor, shape):
    sandbox = gvisor.start(replace(shape, memory_mb=128))
    footprint = Footprint(sandbox.enclosure.folder)
    script = "import os\nwhile True:\n try: os.fork()\n except OSError: pass"
    outcome, _ = run(sandbox, script, timeout=2)
    assert outcome.status in ("timed_out", "out_of_memory")
    sandbox.destroy()
    until(lambda: not footprint.remains())


def test_inputs_that_do_not_fit_name_the_mend(gvisor, shape):
    sandbox = gvisor.start(replace(shape, disk_mb=1))
    with pytest.raises(InvalidAction, match="raise disk_mb"):
        run(sandbox, "", files={"big": lambda: [bytes(8 << 20)]})


def test_unlimited_scratch_space_is_refused(gvisor, shape, monkeypatch):
    spec = launch.Launch._spec

    def without_the_size(self):
        whole = spec(self)
        whole["annotations"]["dev.gvisor.spec.mount.scratch.options"] = "rw"
        return whole

    monkeypatch.setattr(launch.Launch, "_spec", without_the_size)
    with pytest.raises(SandboxStartError, match="did not limit the scratch space"):
        say(gvisor.start(shape), "")


def test_a_failed_start_says_why_and_leaves_nothing(gvisor, shape, home):
    (empty := home / "empty/rootfs").mkdir(parents=True)
    for rootfs in (home / "absent/rootfs", empty):
        image = replace(shape.image, digest=rootfs.parent.name, rootfs=rootfs)
        with pytest.raises(SandboxStartError, match=r"^gVisor did not start: .+$"):
            gvisor.start(replace(shape, image=image))
    [owner] = home.glob("run/gvisor/*")
    assert sorted(os.listdir(owner)) == ["agent", "cgroups-v1", "lock-v1"]


@pytest.mark.parametrize("gvisor", ["later"], indirect=True)
def test_the_gofer_has_no_network_and_mounts_nothing_on_the_host(gvisor, shape, home):
    footprint = Footprint(gvisor.start(shape).enclosure.folder)
    [gofer] = those(footprint.processes, lambda each: each.cmdline()[:1] == ["runsc-gofer"])
    assert os.readlink(f"/proc/{gofer.pid}/ns/net") != os.readlink("/proc/self/ns/net")
    assert str(home) not in Path("/proc/self/mounts").read_text()


def test_a_user_who_is_not_root_is_told_to_use_sudo(home, monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    with pytest.raises(HostError, match="sudo"):
        Gvisor(Settings(home=home)).check()


def test_a_peak_that_cannot_be_reset_is_never_given_too_low(gvisor, monkeypatch):
    monkeypatch.setattr(Cgroup, "reset_peak", lambda _: False)
    with Stepping(gvisor) as session:
        session.shell("python3 -c 'b\"x\" * (300 << 20)'")
        session.sandbox.reset_usage()
        session.shell("python3 -c 'b\"x\" * (200 << 20)'; sleep 0.5")
        assert session.sandbox.consumed().peak_memory_bytes > 200 << 20
