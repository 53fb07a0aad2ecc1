"""Checkpoints of a session's VM, and the copies that are restored from them."""

import os
import shutil
import time
from dataclasses import replace

import psutil
import pytest

from goldcage_workers.agent_link.sandbox import CheckpointError, SandboxStartError
from goldcage_workers.runtimes.firecracker import image_files, machine
from goldcage_workers.runtimes.firecracker.api import Api
from goldcage_workers.runtimes.firecracker.jail import Jail
from tests.support.waiting import until
from tests.workers.runtimes.conformance.test_carrying import under_way
from tests.workers.runtimes.firecracker.vm.support import vmm_of
from tests.workers.runtimes.restoring import Copy, checkpoint
from tests.workers.stepping import Stepping

CHANCE = "os.urandom(16), random.random()"
PAGE = 4096


@pytest.fixture
def parent(runtime, enclosures):
    with Stepping(runtime, warm=False) as session:
        session.value("import os, random, time; kept = [1]")
        yield session


def test_a_copy_has_the_memory_processes_and_files_and_the_parent_runs_on(
    runtime, parent, tmp_path
):
    parent.shell("echo before >note; sleep 3000 &")
    saved = checkpoint(parent, tmp_path)
    parent.value("kept.append(2); open('note', 'w').write('after')")
    with Copy(runtime, saved) as first, Copy(runtime, saved) as second:
        assert (first.sandbox.jail.root / "memory").samefile(saved.folder / "memory")
        shutil.rmtree(saved.folder)
        assert first.sleepers() == {"3000"}
        assert first.value("kept.append(3); os.rename('note', 'moved'); kept") == "[1, 3]"
        assert second.value("kept, open('note').read()") == repr(([1], "before\n"))
        assert parent.value("kept, open('note').read()") == repr(([1, 2], "after"))
        drawn = [
            each for session in (parent, first, second) for each in eval(session.value(CHANCE))
        ]
        assert len(set(drawn)) == 6
        before = time.time()
        assert before - 1 < float(first.value("time.time()")) < time.time() + 1


def test_diffs_add_up_to_the_whole_memory_through_many_checkpoints_and_a_restore(
    runtime, parent, tmp_path, monkeypatch
):
    """There are more of them than the guest's vsock has buffers for news of a reset."""
    write, wrong = image_files.ImageFiles.write, []

    def write_and_compare(files, folder, deadline):
        write(files, folder, deadline)
        wrong.append(pages_that_differ(files._jail))

    for turn in range(10):
        parent.value(f"kept.append(os.urandom(1 << 20)); open('{turn}', 'wb').write(kept[-1])")
        shutil.rmtree(checkpoint(parent, tmp_path).folder)
    monkeypatch.setattr(image_files.ImageFiles, "write", write_and_compare)
    with Copy(runtime, checkpoint(parent, tmp_path)) as child:
        child.value("kept[1:] = [bytes(each)[::-1] for each in kept[1:]]; os.sync()")
        saved = checkpoint(child, tmp_path)
    assert wrong == [0, 0]
    assert (parent.sandbox.jail.root / "new-memory").stat().st_blocks < (300 << 20) / 512
    with Copy(runtime, saved) as grandchild:
        same = "[open(str(n), 'rb').read() for n in range(10)] == [x[::-1] for x in kept[1:]]"
        assert grandchild.value(same) == "True"


def pages_that_differ(jail):
    """Compares a paused VMM's own mapping of the guest with the file that it has written."""
    vmm, count = vmm_of(jail), 0
    (mapping,) = (each for each in vmm.memory_maps(grouped=False) if each.path.endswith("/memory"))
    with open(f"/proc/{vmm.pid}/mem", "rb") as live, (jail.root / "new-memory").open("rb") as file:
        live.seek(int(mapping.addr.split("-")[0], 16))
        while written := file.read(1 << 20):
            if (held := live.read(len(written))) != written:
                pages = range(0, len(held), PAGE)
                count += sum(held[at : at + PAGE] != written[at : at + PAGE] for at in pages)
    return count


def test_the_jail_is_as_tight_after_a_checkpoint_and_around_a_restore(
    runtime, parent, tmp_path, monkeypatch
):
    def open_to_the_vmm(jail):
        paths = [jail.root, *jail.root.rglob("*")]
        return {
            str(path.relative_to(jail.root))
            for path in paths
            if path.is_socket()
            or (path.is_dir() and (path.stat().st_uid or path.stat().st_mode & 0o022))
            or (path.name.startswith("new-") and path.stat().st_uid)
        }

    def limits():
        folder = parent.sandbox.enclosure.cgroup.paths["memory"]
        return [path.read_text() for path in sorted(folder.glob("*.max"))]

    before, descriptors = limits(), len(os.listdir("/proc/self/fd"))
    saved = checkpoint(parent, tmp_path)
    assert (open_to_the_vmm(parent.sandbox.jail), limits()) == (set(), before)
    assert len(os.listdir("/proc/self/fd")) <= descriptors
    assert {each.stat().st_nlink for each in saved.folder.iterdir()} == {1}

    take_over, at_the_load = Jail.take_over, []

    def take_over_and_look(jail, deadline):
        take_over(jail, deadline)
        at_the_load.append(open_to_the_vmm(jail))

    monkeypatch.setattr(Jail, "take_over", take_over_and_look)
    with Copy(runtime, saved) as copy:
        assert at_the_load == [{"sockets", "sockets/vsock_52"}]
        assert open_to_the_vmm(copy.sandbox.jail) == set()


def test_no_program_in_a_copy_runs_before_its_clock_is_set(runtime, parent, tmp_path, monkeypatch):
    await_guest, waited = machine.await_guest, []

    def await_and_note(*arguments):
        stream = await_guest(*arguments)
        waited.append(time.time())
        return stream

    ticking = "import time\nwhile True: print(time.time(), flush=True); time.sleep(0.001)"
    parent.write("tick.py", ticking.encode())
    parent.shell("python3 tick.py >times & until [ -s times ]; do sleep 0.1; done")
    monkeypatch.setattr(machine, "await_guest", await_and_note)
    with Copy(runtime, checkpoint(parent, tmp_path)) as copy:
        saved_at, woken_at = waited[0], waited[-1]

        def times():
            return [float(each) for each in copy.read("times").split()[:-1]]

        until(lambda: times()[-1] > woken_at)
        assert [each for each in times() if saved_at < each < woken_at] == []


def test_a_copy_is_stopped_while_it_is_paused(runtime, parent, tmp_path):
    with Copy(runtime, checkpoint(parent, tmp_path)) as copy:
        with copy.stepper.frozen():
            copy.sandbox.pause()
            until(lambda: vmm_of(copy.sandbox).status() == psutil.STATUS_STOPPED)
            copy.sandbox.resume()
        assert copy.value("kept") == "[1]"


def test_a_checkpoint_that_fails_leaves_the_parent_whole(runtime, parent, tmp_path, monkeypatch):
    nearly_full = shutil.disk_usage(tmp_path)._replace(free=100 << 20)
    with monkeypatch.context() as patch:
        patch.setattr(shutil, "disk_usage", lambda _: nearly_full)
        with pytest.raises(CheckpointError, match=r"needs \d+ MiB of the worker's disk"):
            checkpoint(parent, tmp_path)
    assert parent.value("kept.append(2); kept") == "[1, 2]"

    with monkeypatch.context() as patch:
        patch.setattr(image_files, "MAX_STATE_BYTES", 100)
        with pytest.raises(CheckpointError, match=r"could not be saved.*state file of"):
            checkpoint(parent, tmp_path)
    assert parent.value("kept.append(3); kept") == "[1, 2, 3]"

    with monkeypatch.context() as patch:
        patch.setattr(Jail, "hand_over", lambda *_: None)
        with pytest.raises(CheckpointError, match=r"could not be saved.*Permission denied"):
            checkpoint(parent, tmp_path)
    with Copy(runtime, checkpoint(parent, tmp_path)) as copy:  # This one is no diff.
        assert copy.value("kept") == "[1, 2, 3]"


def test_a_vmm_that_hangs_in_a_checkpoint_is_killed(parent, tmp_path, monkeypatch):
    vm, put = parent.sandbox, Api.put

    def hang_then_put(api, *arguments, **body):
        vmm_of(vm).suspend()
        api.deadline = type(api.deadline)(0.5)
        put(api, *arguments, **body)

    monkeypatch.setattr(Api, "put", hang_then_put)
    with pytest.raises(CheckpointError, match="lost while it was being saved: it took too long"):
        checkpoint(parent, tmp_path)
    until(vm.jail.exited)


def test_an_image_that_does_not_fit_or_load_is_refused(runtime, parent, shape, tmp_path):
    saved = checkpoint(parent, tmp_path)
    with pytest.raises(SandboxStartError, match="memory file is not of a VM with these limits"):
        runtime.restore(replace(shape, memory_mb=256), saved.folder, saved.disks)
    with pytest.raises(SandboxStartError, match="not the disks of one"):
        runtime.restore(shape, saved.folder, {"../base": saved.disks["base"]})
    (saved.folder / "state").write_bytes(b"from another Firecracker")
    with pytest.raises(SandboxStartError, match="refused PUT /snapshot/load"):
        runtime.restore(shape, saved.folder, saved.disks)


def test_a_carried_cell_can_be_stopped_and_keeps_its_variables(runtime, parent, tmp_path):
    under_way(parent, "python", "print('on'); time.sleep(9999)", "on", key="cell")
    with Copy(runtime, checkpoint(parent, tmp_path, leaving=True), copy=False) as moved:
        moved.stepper.drop("cell", kill=True)
        assert moved.value("kept") == "[1]"
