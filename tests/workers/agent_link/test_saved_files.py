"""Chains of layers: when they start again, their limits, and what no runtime makes differently."""

import errno
import os
import shutil
import struct
import threading
from contextlib import closing
from itertools import repeat
from types import SimpleNamespace

import pytest

from goldcage_workers.agent_link import saved_files
from goldcage_workers.agent_link.channel import Broken
from goldcage_workers.agent_link.sandbox import Shape
from goldcage_workers.agent_link.saved_files import FilesError, SavedFiles
from goldcage_workers.guest import protocol as p
from goldcage_workers.guest.protocol import frame
from goldcage_workers.runtimes import registry
from tests.support.waiting import WAIT
from tests.workers.agent_link.test_hostile_session import stepping
from tests.workers.runtimes.restoring import Copy, checkpoint
from tests.workers.saved_files import Saved, listing

SMALL = {"disk_mb": 32, "memory_mb": 128}
CHANGES = """
    import os, random, shutil
    def change(chance):
        def path():
            return "/".join(chance.choices("abc", k=chance.randint(1, 3)))
        def write(name):
            fd = os.open(name, os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW)
            size = chance.choice((1, 4096, 5000, 300_000))
            data = chance.choice((chance.randbytes, bytes))(size)
            os.pwrite(fd, data, chance.choice((0, 7, 4096, 262_144, 600_000)))
            os.close(fd)
        for _ in range(12):
            try:
                chance.choice([
                    *(write, write, write, os.mkdir, os.makedirs, os.unlink, shutil.rmtree),
                    lambda name: os.rename(name, path()),
                    lambda name: os.link(name, path(), follow_symlinks=False),
                    lambda name: os.link(name, path(), follow_symlinks=False),
                    lambda name: os.symlink("nowhere", name),
                    lambda name: os.truncate(name, chance.choice((0, 10, 270_000, 700_000))),
                    lambda name: os.chmod(name, chance.choice((0o700, 0o755))),
                ])(path())
            except OSError:
                pass
"""


@pytest.fixture
def saved(gvisor, tmp_path):
    with Saved(gvisor, tmp_path, SMALL) as session:
        yield session


def is_restored_whole(saved):
    with saved.copy() as copy:
        assert listing(copy, "/work") == listing(saved, "/work")


@pytest.mark.parametrize(
    "seed", [1, *(pytest.param(n, marks=pytest.mark.slow) for n in range(2, 9))]
)
def test_any_changes_are_restored_whichever_exports_are_kept(saved, seed):
    saved.value(CHANGES)
    for turn in range(1, 41):
        saved.value(f"change(random.Random({seed * 100 + turn}))")
        if turn % (20 if seed == 1 else 4) == 2:
            saved.shell("sleep 1.1")  # Younger files and folders are read whatever their times say.
        saved.save(keep=turn % 3 > 0)
        if turn % 20 == 0:
            is_restored_whole(saved)


def test_a_large_file_lies_on_whole_pages_and_only_its_changed_part_is_sent_again(saved):
    saved.shell("echo small >a; head -c 3000000 /dev/urandom >large")
    layer, content = saved.save(), saved.read("large")
    pages = {layer[at : at + 4096] for at in range(0, len(layer), 4096)}
    assert all(
        content[at : at + 4096].ljust(4096, b"\0") in pages for at in range(0, 3000000, 4096)
    )
    saved.shell("echo x | dd of=large seek=2000 conv=notrunc")
    assert len(saved.save()) < 300_000


def test_a_chain_starts_again_when_it_is_long_or_mostly_of_files_that_are_gone(saved, monkeypatch):
    monkeypatch.setattr(saved_files, "MAX_LAYERS", 3)
    assert [saved.save() and len(saved.chain) for _ in range(4)] == [1, 2, 3, 1]
    saved.shell("head -c 8000000 /dev/urandom >gone")
    saved.save()
    saved.shell("rm gone; echo >stays")
    saved.save()
    assert len(saved.chain) == 1
    is_restored_whole(saved)


def test_a_chain_never_needs_more_disk_than_its_files(saved):
    saved.shell("head -c 20000000 /dev/urandom >z")
    saved.save()
    saved.shell("mv z a; cat /dev/zero >full || true")
    saved.save()
    is_restored_whole(saved)


def test_a_restored_sandbox_adds_to_the_chain_of_its_memory_image(saved, gvisor, tmp_path):
    saved.shell("head -c 1000000 /dev/urandom >large; echo 1 >mapped; sleep 1.1")
    saved.save()
    with Copy(gvisor, checkpoint(saved, tmp_path), SMALL) as copy:
        copy.value("""
            import mmap
            with open("mapped", "r+b") as file, mmap.mmap(file.fileno(), 0) as view:
                view[:1] = b"2"
        """)
        chain = SavedFiles(copy.stepper, saved.shape, saved.chain).export(tmp_path)
        assert chain[:-1] == saved.chain
        assert (tmp_path / chain[-1]).stat().st_size < 10_000
        saved.chain = chain
        with saved.copy() as third:
            assert listing(third, "/work") == listing(copy, "/work")


@pytest.mark.slow
def test_files_that_bubblewrap_saved_open_on_gvisor(saved, gvisor, tmp_path):
    with closing(registry.runtime_named("bubblewrap", gvisor.settings)) as low:
        low.check()
        with Saved(low, tmp_path, SMALL) as first:
            first.shell("mkdir d; echo a >d/a; ln d/a b; truncate -s 9M s")
            first.value("import os; os.setxattr('b', 'user.colour', b'gold')")
            saved.files.apply(tmp_path, first.files.export(tmp_path))
            assert listing(saved, "/work") == listing(first, "/work")
    assert saved.value("import os; os.getxattr('d/a', 'user.colour')") == "b'gold'"


@pytest.mark.slow
def test_a_path_longer_than_any_call_takes_is_carried(saved):
    down = "import os\nfor _ in range(300):\n    {}os.chdir('n' * 50)\n"
    saved.value(down.format("os.mkdir('n' * 50); ") + "open('f', 'w').close()")
    saved.save()
    with saved.copy() as copy:
        assert copy.value(down.format("") + "os.listdir()") == "['f']"


def test_files_past_a_limit_are_named_and_the_session_and_its_chain_go_on(saved, tmp_path):
    saved.save()
    saved.shell("truncate -s 1T vast")
    with pytest.raises(FilesError, match=r"at '/work/vast'.*sparse files are over 16 GiB"):
        saved.save()
    saved.shell("rm vast; echo >after")
    saved.save()
    assert sorted(saved.chain) == sorted(
        f"layers/{name}" for name in os.listdir(tmp_path / "layers")
    )
    assert len(saved.chain) == 2
    is_restored_whole(saved)


def test_a_host_that_is_short_of_disk_does_not_end_the_session(saved, monkeypatch):
    saved.shell("head -c 20000000 /dev/urandom >large")
    with monkeypatch.context() as patch:
        patch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=0))
        with pytest.raises(OSError, match=os.strerror(errno.ENOSPC)):
            saved.save()
    assert len(saved.save()) > 20_000_000


def by_hand(*records, version=1):
    """Version 1 of the form, spelt out, as later releases must go on reading it."""
    body = b"".join(
        struct.pack(">BI", kind, len(data)) + data + b"".join(rest) for kind, data, *rest in records
    )
    return b"goldcage-layer" + bytes([version]) + body + b"\x0c\0\0\0\0"


def test_a_layer_of_version_1_is_applied_and_a_bad_one_is_refused(saved, tmp_path):
    def apply(layer):
        (tmp_path / "layer").write_bytes(layer)
        saved.files.apply(tmp_path, ["layer"])

    attributes = struct.pack(">HIIqIqI", 0o640, 1000, 7, 1, 0, 2, 0)
    file = (4, b"f"), (6, struct.pack(">QI", 1, 2), b"hi"), (8, struct.pack(">Q", 4) + attributes)
    work, link = (1, b"work"), (9, b"up\0/etc\0" + attributes)
    good = by_hand(work, *file, (11, b"g\0/work/f"), (2, b""))
    for bad in (
        *(b"", b"tar" * 400_000, good[:-3], by_hand((99, b"x")), by_hand((2, b""), (3, b"etc"))),
        *(by_hand((1, b".."), *file), by_hand((3, b"../upper")), by_hand((1, b"proc"))),
    ):
        with pytest.raises(FilesError, match="one of the layers is damaged"):
            apply(bad)
    with pytest.raises(FilesError, match="symbolic links"):
        apply(by_hand(work, link, (11, b"stolen\0/work/up/shadow")))
    with pytest.raises(FilesError, match="a later release"):
        apply(by_hand(version=2))
    apply(good)
    assert saved.shell("stat -c %a,%g,%Y,%h g; od -An -c g").split() == [
        *("640,7,2,2", r"\0", "h", "i", r"\0")
    ]


@pytest.mark.parametrize(
    ("answer", "fault"),
    [
        (repeat(frame(p.DATA, bytes(p.MAX_PAYLOAD), 1)), "more than its files could be"),
        (repeat(frame(p.DATA, b"", 1)), "broke the protocol"),
        ([frame(p.DONE, b"", 1)], "broke the protocol"),
    ],
)
def test_an_agent_that_has_been_taken_over_ends_its_session(tmp_path, monkeypatch, answer, fault):
    monkeypatch.setattr(saved_files, "_SPARE_MB", 0)
    asked = threading.Event()

    def pieces():
        asked.wait(WAIT)
        yield from answer

    with stepping(pieces()) as stepper:
        monkeypatch.setattr(saved_files, "_answer", _after(asked.set, saved_files._answer))
        with pytest.raises(Broken, match=fault):
            SavedFiles(stepper, Shape(image=None, memory_mb=1, disk_mb=1)).export(tmp_path)
    assert os.listdir(tmp_path / "layers") == []


def _after(first, then):
    return lambda *arguments: first() or then(*arguments)
