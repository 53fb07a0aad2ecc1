"""gVisor's memory images: where they open, and how a checkpoint or a restore that fails ends."""

import errno
import math
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from pathlib import Path

import pytest

from goldcage_core.config.settings import Settings
from goldcage_core.errors import Unavailable
from goldcage_workers.agent_link.greeting import greet
from goldcage_workers.agent_link.sandbox import CheckpointError, SandboxStartError
from goldcage_workers.images.store import ImageStore
from goldcage_workers.images.tool_lists import narrow
from goldcage_workers.runtimes.gvisor import Gvisor, memory_guard, memory_image
from goldcage_workers.runtimes.gvisor import checkpoint as saving
from goldcage_workers.runtimes.gvisor.runsc import Runsc
from goldcage_workers.runtimes.host.enclosures import EnclosedSandbox
from goldcage_workers.runtimes.host.own_cgroup import host_memory, read
from tests.support.waiting import WAIT, until
from tests.workers.runtimes.restoring import Copy, checkpoint
from tests.workers.stepping import Stepping
from tests.workers.support import Footprint, say


@pytest.fixture
def session(gvisor):
    with Stepping(gvisor) as stepping:
        stepping.value("x = 41")
        yield stepping


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "memory").mkdir()
    return tmp_path / "memory"


@contextmanager
def one_processor():
    every = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(every)})
    try:
        yield
    finally:
        os.sched_setaffinity(0, every)


def status(sandbox):
    lines = Path(f"/proc/{sandbox._kernel}/status").read_text().splitlines()
    return {name: value.strip() for name, _, value in (line.partition(":") for line in lines)}


def enclosures(home):
    return {path.name for path in home.glob("run/gvisor/*/" + "[0-9a-f]" * 12)}


@pytest.mark.parametrize("gvisor", ["usual", "later", "gofer"], indirect=True)
def test_an_image_opens_in_another_home_on_fewer_processors(gvisor, shape, odd_home, tmp_path):
    tools = {"image": narrow(ImageStore(Settings.load().home), shape.image, ["python3"])}
    with Stepping(gvisor, tools) as parent:
        parent.value("held = open('/etc/passwd')")
        saved = checkpoint(parent, tmp_path)
    (odd_home / "bin").symlink_to(tmp_path / "bin")
    with closing(Gvisor(Settings(home=odd_home))) as other, ExitStack() as stack:
        assert other.compatibility() == gvisor.compatibility()
        with one_processor():
            copy = stack.enter_context(Copy(other, saved, tools))
        assert copy.value("import decimal, shutil; held.read(4), shutil.which('ls')") == (
            "('root', None)"
        )
        # gVisor itself would open it on any files.
        changed = {"image": replace(tools["image"], digest="0" * 64)}
        with pytest.raises(SandboxStartError, match="has other files on this worker"):
            Copy(other, saved, changed)


def test_an_image_brings_its_base_to_a_host_that_built_another(gvisor, session, tmp_path, shape):
    saved = checkpoint(session, tmp_path)
    theirs = replace(shape.image, digest="0" * 64, rootfs=tmp_path / "rootfs")
    theirs.rootfs.mkdir()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ImageStore, "get", lambda *_: theirs)
        with Copy(gvisor, saved) as copy:
            saved.disks["base"].unlink()
            assert copy.value("import decimal; x + decimal.Decimal(1)") == "Decimal('42')"
            assert copy.sandbox.disks["base"].samefile(session.sandbox.disks["base"])


def test_a_copy_is_confined_as_its_parent_is_and_leaves_nothing(gvisor, shape, folder):
    shape = replace(shape, cpus=0.5, max_processes=50)
    parent = gvisor.start(shape)
    parent.checkpoint(folder)
    copy = gvisor.restore(shape, folder, parent.disks)
    copy.outlive_offenders()

    def walls(sandbox):
        cgroup, kernel = sandbox.enclosure.cgroup, status(sandbox)
        quota = "cpu.cfs_quota_us" if cgroup.version == 1 else "cpu.max"
        limits = read(cgroup.paths["cpu"], quota), read(cgroup.paths["pids"], "pids.max")
        return *limits, *(kernel[name] for name in ("Uid", "CapEff", "Seccomp", "NoNewPrivs"))

    assert walls(copy) == walls(parent)
    assert walls(copy)[0].startswith(b"50000")
    assert status(copy)["Uid"].split()[0] != "0"
    assert status(copy)["Seccomp"] == "2"
    footprint = Footprint(copy.enclosure.folder)
    copy.destroy()
    until(lambda: not footprint.remains())


def test_runsc_is_shown_no_other_file_of_the_folder(gvisor, shape, folder):
    parent = gvisor.start(shape)
    parent.checkpoint(folder)
    (folder / "other.json").write_text("{}")
    shown = memory_image.admit(folder, parent._plan).path
    assert sorted(os.listdir(shown)) == sorted(memory_image.FILES)


def test_a_damaged_image_is_refused_and_leaves_nothing(gvisor, shape, folder, home):
    parent = gvisor.start(shape)
    parent.checkpoint(folder)
    for name in (*memory_image.FILES, memory_image.NOTE):
        whole = (folder / name).read_bytes()
        (folder / name).write_bytes(whole[: len(whole) // 2])
        with pytest.raises(SandboxStartError, match=r"gVisor did not restore the sandbox: \S"):
            gvisor.restore(shape, folder, parent.disks)
        assert enclosures(home) == {parent.id}
        (folder / name).write_bytes(whole)
    copy = gvisor.restore(shape, folder, parent.disks)
    greet(copy.stream, shape, WAIT)
    assert say(copy, "print('whole')") == "whole\n"


def test_another_build_of_runsc_is_not_compatible(tmp_path):
    for name in "ab":
        (tmp_path / name).write_text(name)
    assert len({memory_image.compatibility(Runsc(tmp_path / name, 20240729)) for name in "ab"}) == 2


def test_a_paused_sandbox_is_saved_and_stays_paused(gvisor, shape, folder, monkeypatch):
    sandbox, wait = gvisor.start(shape), saving.ends_within
    sandbox.pause()
    monkeypatch.setattr(saving, "ends_within", lambda *args: sandbox.pause() or wait(*args))
    sandbox.checkpoint(folder)
    until(lambda: status(sandbox)["State"].startswith("T"))
    sandbox.resume()
    assert say(sandbox, "print('on')") == "on\n"


def test_a_suspended_sandbox_is_saved_once_it_is_let_go(gvisor, shape, folder, monkeypatch):
    sandbox, looks, wait = gvisor.start(shape), [], saving.ends_within
    monkeypatch.setattr(saving, "ends_within", lambda *args: looks.append(1) or wait(*args))
    cgroup = sandbox.enclosure.cgroup
    sandbox.hold_until(math.inf, suspend_at=time.monotonic())
    if cgroup.version == 1:
        until(lambda: b"FROZEN" in read(cgroup.paths["freezer"], "freezer.state"))
    else:
        until(lambda: b"frozen 1" in read(cgroup.paths["pids"], "cgroup.events"))
    with ThreadPoolExecutor(1) as thread:
        saved = thread.submit(sandbox.checkpoint, folder)
        until(lambda: len(looks) > 10 or saved.done())
        early = os.listdir(folder)
        sandbox.hold_until(math.inf)
        saved.result(WAIT)
    assert early == []
    assert (folder / memory_image.NOTE).exists()


def test_a_checkpoint_is_not_charged_to_a_running_action(gvisor, shape, folder):
    sandbox = gvisor.start(shape)
    sandbox.pause()
    # Without gVisor's allowance for idling, which on a busy host would hide the checkpoint.
    charged, whole = EnclosedSandbox.stopwatch(sandbox), sandbox.consumed().cpu_seconds
    sandbox.checkpoint(folder)
    assert charged() < (sandbox.consumed().cpu_seconds - whole) / 2


def test_a_host_that_is_short_of_disk_or_memory_says_so(gvisor, session, tmp_path, monkeypatch):
    session.shell("head -c 1M /dev/urandom > file")
    saved = checkpoint(session, tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr(session.sandbox.enclosure.disk, "reserve", 1 << 60)
        with pytest.raises(CheckpointError, match="disk has no room"):
            checkpoint(session, tmp_path)
        with pytest.raises(Unavailable, match="disk has no room"):
            Copy(gvisor, saved)
    with monkeypatch.context() as patch:
        patch.setattr(memory_guard, "host_memory", lambda: host_memory()._replace(available=0))
        with pytest.raises(CheckpointError, match="too little memory"):
            checkpoint(session, tmp_path)
        with pytest.raises(Unavailable, match="too little memory"):
            Copy(gvisor, saved)
    assert session.value("x") == "41"


@pytest.mark.parametrize("why", ["disk has no room", "more than the sandbox can hold"])
def test_a_checkpoint_is_stopped_short_and_the_parent_runs_on(
    gvisor, session, folder, tmp_path, monkeypatch, why
):
    sandbox = session.sandbox
    disk, soon = sandbox.enclosure.disk, sandbox._soon
    with monkeypatch.context() as patch:

        def overflowing(_):
            patch.setattr(disk, "reserve", 1 << 60)
            return 1 if "disk" in why else 1 << 60

        patch.setattr(memory_image, "size_of", overflowing)
        # Its kernel is held until then, so that it cannot be done before it is seen.
        patch.setattr(
            sandbox, "_soon", lambda *args: sandbox._signal(signal.SIGCONT) or soon(*args)
        )
        with session.stepper.frozen():
            sandbox._signal(signal.SIGSTOP)
            with pytest.raises(CheckpointError, match=why):
                sandbox.checkpoint(folder)
    assert memory_image.size_of(folder) == 0
    assert session.shell("echo written > file; cat file") == "written\n"
    with Copy(gvisor, checkpoint(session, tmp_path)) as copy:
        assert copy.value("x") == "41"


def test_a_kernel_that_does_not_answer_is_killed(gvisor, shape, folder, monkeypatch):
    monkeypatch.setattr(memory_image, "patience", lambda *_: 0)
    monkeypatch.setattr(saving, "GRACE", 0.1)
    sandbox = gvisor.start(shape)
    os.kill(sandbox._kernel, signal.SIGSTOP)
    with pytest.raises(CheckpointError, match="took too long"):
        sandbox.checkpoint(folder)
    until(lambda: not sandbox.enclosure.cgroup.pids())


def test_an_image_that_is_still_open_for_writing_is_not_trusted(gvisor, shape, folder, monkeypatch):
    monkeypatch.setattr(saving, "GRACE", 0.1)
    sandbox = gvisor.start(shape)
    with (
        (folder / "open").open("wb"),
        pytest.raises(CheckpointError, match="kept the memory image open"),
    ):
        sandbox.checkpoint(folder)
    until(lambda: not sandbox.enclosure.cgroup.pids())


def test_a_dead_sandbox_or_a_missing_folder_is_an_error(gvisor, shape, folder):
    sandbox = gvisor.start(shape)
    with pytest.raises(CheckpointError, match=os.strerror(errno.ENOENT)):
        sandbox.checkpoint(folder / "missing")
    sandbox.kill()
    for _ in range(2):
        with pytest.raises(CheckpointError):
            sandbox.checkpoint(folder)
        sandbox.destroy()


def test_a_large_image_goes_past_the_hosts_cache(gvisor, session, tmp_path, monkeypatch):
    monkeypatch.setattr(saving, "MOST_CACHED", 0)
    saved = checkpoint(session, tmp_path)
    command = session.sandbox.enclosure._processes[-1].args
    assert ("--direct" in command) == saving._takes_direct_writes(tmp_path)
    with Copy(gvisor, saved) as copy:
        assert copy.value("x") == "41"


@pytest.mark.slow  # The conformance suite saves a sandbox whose memory is full.
def test_what_a_save_costs_gvisor_is_allowed_for_until_it_is_given_back(
    gvisor, tmp_path, monkeypatch
):
    monkeypatch.setattr(memory_guard, "MOST_OVERHEAD", 48 << 20)
    monkeypatch.setattr(memory_guard, "_REVIEW_SECONDS", 0.01)
    monkeypatch.setattr(memory_guard, "_SLACK", 0)
    with Stepping(gvisor, {"memory_mb": 96}) as session:
        session.value("held = b'x' * (75 << 20)\nfor n in range(10_000): open(f'{n}', 'w').close()")
        guard = session.sandbox._guard
        checkpoint(session, tmp_path)
        assert guard.must_run
        assert session.value("len(held) >> 20") == "75"
        # Go's collector takes minutes, so only the figure is made to fall.
        monkeypatch.setattr(session.sandbox.enclosure.cgroup, "unshared_bytes", lambda: 0)
        until(lambda: guard._overhead == 48 << 20)
