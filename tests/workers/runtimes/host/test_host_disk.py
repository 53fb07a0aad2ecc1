"""The guard's rules and the kernel's evidence, with plain files in place of sandboxes."""

import os
import socket
import threading
from contextlib import ExitStack, closing, suppress
from types import SimpleNamespace

import pytest

from goldcage_core.errors import HostError, Unavailable
from goldcage_workers.runtimes.firecracker import disks
from goldcage_workers.runtimes.firecracker.jail import Jail
from goldcage_workers.runtimes.firecracker.runtime import MicroVm
from goldcage_workers.runtimes.host.board import Board
from goldcage_workers.runtimes.host.enclosures import Enclosures
from goldcage_workers.runtimes.host.host_disk import HostDisk, free_bytes
from goldcage_workers.runtimes.host.loop_disk import LoopDisk
from goldcage_workers.runtimes.host.scratch import Scratch
from tests.support.small_disk import small_disk
from tests.support.waiting import WAIT, until

MIB = 1 << 20


@pytest.fixture
def disk(tmp_path):
    with small_disk(tmp_path, 320) as mounted:
        yield mounted


class Writer:
    def __init__(self, guard, path):
        self.guard, self.path, self.stopped = guard, path, threading.Event()
        path.touch()
        os.utime(path, (0, 0))
        with guard.starting():
            guard.watch(path.name, Scratch(path), self.stopped.set)

    def grow(self, megabytes):
        with self.path.open("ab") as file:
            os.posix_fallocate(file.fileno(), file.tell(), megabytes * MIB)

    def verify(self):
        self.guard.verify(self.path.name)


@pytest.fixture
def writers(disk):
    guard = HostDisk(disk.home)
    made = [Writer(guard, disk.home / name) for name in "abc"]
    yield made
    for writer in made:
        guard.forget(writer.path.name)


def test_only_the_largest_that_still_writes_is_stopped(disk, writers):
    idle, large, small = writers
    idle.grow(120)
    known = idle.guard._writers["a"]
    until(lambda: known.size >= 120 * MIB and not known.growth, "the guard to see it at rest")
    small.grow(8)
    large.grow(disk.free_mb() - 60)
    assert large.stopped.wait(WAIT)
    small.grow(8)
    for unharmed in (idle, small):
        unharmed.verify()
        assert not unharmed.stopped.is_set()


def test_the_guard_rests_while_all_sandboxes_are_unused_and_wakes_for_an_action(disk, writers):
    taken, guard = writers[0], writers[0].guard
    for writer in writers:
        guard.note_unused(writer.path.name)
    until(lambda: not guard._guarding, "the guard to rest")

    guard.begin(taken.path.name)
    taken.grow(disk.free_mb() - 60)

    assert taken.stopped.wait(WAIT)


def test_a_writer_is_spared_when_a_peer_has_a_larger_one(disk, tmp_path, monkeypatch):
    monkeypatch.setattr(HostDisk, "_guard", lambda _: None)  # So that the test says who looks when.
    first, second = Board(), Board()
    with first.joined(tmp_path / "boards" / "a"), second.joined(tmp_path / "boards" / "a"):
        small, large = (
            Writer(HostDisk(disk.home, board), disk.home / name)
            for board, name in ((first, "a"), (second, "b"))
        )
        monkeypatch.setattr(HostDisk, "_may_be_short", lambda _: True)
        large.grow(120)
        large.verify()
        small.grow(40)
        large.grow(disk.free_mb() - 50)
        small.verify()
        with pytest.raises(HostError, match="no room"):
            large.verify()
        small.verify()
        assert (small.stopped.is_set(), large.stopped.is_set()) == (False, True)


def test_a_large_writer_is_stopped_while_the_worker_still_has_its_reserve(disk, writers):
    writers[0].guard.reserve = 100 * MIB
    writers[0].grow(disk.free_mb() - 150)
    assert writers[0].stopped.wait(WAIT)


def test_one_sandbox_leaves_an_eighth_of_the_room_to_the_others(tmp_path):
    with small_disk(tmp_path, 1024) as disk:
        guard = HostDisk(disk.home)
        greedy, modest = (Writer(guard, disk.home / name) for name in "ab")
        try:
            greedy.grow(disk.free_mb() * 3 // 4)
            known = guard._writers["a"]
            until(lambda: known.size > 512 * MIB, "the guard to count it")
            assert not known.stopped
            greedy.grow(disk.free_mb() - 90)
            assert greedy.stopped.wait(WAIT)
            modest.grow(40)
            modest.verify()
            with pytest.raises(HostError, match="write less"):
                greedy.verify()
        finally:
            guard.forget("a")
            guard.forget("b")


def test_one_write_that_lands_in_the_middle_of_a_look_is_not_missed(disk, writers, monkeypatch):
    pending = [disk.free_mb() - 50]

    def read_and_then_grow(home):
        free = free_bytes(home)
        if pending and home == disk.home:
            writers[0].grow(pending.pop())
        return free

    monkeypatch.setattr(HostDisk, "_may_be_short", lambda _: True)
    monkeypatch.setattr(f"{HostDisk.__module__}.free_bytes", read_and_then_grow)
    assert writers[0].stopped.wait(WAIT)


def test_of_several_that_fill_the_disk_together_the_largest_spends_a_try(disk, writers):
    first, second, last = writers
    first.grow(70)
    second.grow(70)
    last.grow(disk.free_mb() - 50)
    assert last.stopped.wait(WAIT)
    with pytest.raises(HostError):
        last.verify()


def test_one_that_is_stopped_for_what_another_took_spends_no_try(disk, writers):
    (disk.home / "a log").write_bytes(bytes((disk.free_mb() - 80) * MIB))
    writers[0].grow(40)
    assert writers[0].stopped.wait(WAIT)
    with pytest.raises(Unavailable):
        writers[0].verify()


def test_one_that_wrote_nothing_while_the_disk_was_full_is_unharmed(disk, writers):
    idle, busy, _ = writers
    with disk.full():
        with pytest.raises(OSError, match="No space"):
            busy.path.write_bytes(bytes(MIB))
        idle.verify()
    idle.verify()
    with pytest.raises(Unavailable):
        busy.verify()


@pytest.mark.parametrize("lost", ["data", "records"])
def test_a_loop_disk_knows_of_a_lost_write_that_nobody_watched(disk, lost):
    with closing(LoopDisk(disk.home, 1024)) as loop, ExitStack() as stack:
        if lost == "data":
            fd = os.open("file", os.O_WRONLY | os.O_CREAT, dir_fd=loop.root)
            os.write(fd, b"x")
            os.fsync(fd)
        else:
            fd = os.open(loop.device, os.O_RDONLY)
        stack.callback(os.close, fd)
        assert not loop.damaged()
        with disk.full():
            if lost == "data":
                os.write(fd, os.urandom(4 * MIB))
            else:
                os.mkdir("folder", dir_fd=loop.root)
            with pytest.raises(OSError):  # noqa: PT011
                os.fsync(fd)
        assert loop.damaged()
        assert loop.damaged()


def test_closing_a_loop_disk_writes_out_nothing_of_its_files(disk):
    with closing(LoopDisk(disk.home, 1024)) as loop:
        with open(os.open("file", os.O_WRONLY | os.O_CREAT, dir_fd=loop.root), "wb") as file:
            file.write(b"x" * 64 * MIB)
        backing, before = os.dup(loop._file.fileno()), loop.host_bytes()
    with open(backing, "rb"):
        assert os.fstat(backing).st_blocks * 512 - before < 32 * MIB


def test_a_vm_whose_scratch_file_could_not_grow_is_the_fleets_fault(disk, shape):
    ours, theirs = socket.socketpair()
    with closing(Enclosures(disk.home, "firecracker")) as enclosures, theirs:
        jail = Jail(enclosures.create(), disk.home, 1_800_000_000)
        disks.make_scratch(jail.root / "scratch", 1024)
        plan = SimpleNamespace(disks={}, takes_diffs=False)  # No VM is booted.
        vm = MicroVm(jail, ours, shape, plan, "boot")
        vm.verify()
        with disk.full(), (jail.root / "scratch").open("r+b") as scratch:
            with suppress(OSError):  # As the VMM does, which tells only the guest.
                os.pwrite(scratch.fileno(), b"x" * MIB, 500 * MIB)
            enclosures.disk.verify("another")
        with pytest.raises(Unavailable):
            vm.verify()
        vm.destroy()


def test_one_that_alone_used_up_a_little_room_spends_a_try(disk, writers):
    (disk.home / "a log").write_bytes(bytes((disk.free_mb() - 100) * MIB))
    writers[0].verify()
    writers[0].guard.begin("a")
    writers[0].grow(40)
    assert writers[0].stopped.wait(WAIT)
    with pytest.raises(HostError):
        writers[0].verify()
