"""What a save writes to the store, and that it reads back as it was or not at all."""

import os
import random
import threading

import pytest

from goldcage_core.config.settings import Settings
from goldcage_core.errors import (
    ConfigError,
    GoldcageError,
    SnapshotDamaged,
    SnapshotNotFound,
    Unavailable,
)
from goldcage_core.ledger import Ledger
from goldcage_core.ledger.snapshots.drafts import key_of
from goldcage_core.ledger.snapshots.records import SnapshotFacts
from goldcage_core.patience import patience
from goldcage_workers.snapshots import manifest, packing
from goldcage_workers.snapshots.manifest import PAGE
from goldcage_workers.snapshots.store import MAX_FILES
from tests.support.images import store_folder as store_folder
from tests.support.snapshots import FACTS, UNLIMITED, Saver
from tests.support.snapshots import saver as saver
from tests.support.storage import MIB, noise
from tests.tiers import scaled

FILES = {"memory/pages": noise(40 * PAGE), "layers/0": noise(3 * PAGE + 5, 1)}


@pytest.fixture(autouse=True)
def small_packs(monkeypatch):
    monkeypatch.setattr(packing, "PACK_PAGES", 16)


def changed(content, draw):
    """Writes, inserts, removes, repeats and clears pages, as a sandbox does to its memory."""
    pages = [content[at : at + PAGE] for at in range(0, len(content), PAGE)]
    for _ in range(draw.randrange(6)):
        at, count = draw.randint(0, len(pages)), draw.choice((0, 1, 1, 3))
        page = draw.choice([draw.randbytes(PAGE), draw.randbytes(PAGE), bytes(PAGE), *pages[:1]])
        pages[at : at + count] = [page] * draw.choice((0, 1, 1, 4))
    return b"".join(pages) + draw.choice((b"", b"", b"\0", b"end"))


@pytest.mark.parametrize("seed", range(scaled(2)))
def test_any_family_of_snapshots_reads_back_and_leaves_nothing(saver, ledger, seed):
    draw, living = random.Random(seed), {}
    family = [(None, FILES)]
    for number in range(30):
        parent, files = draw.choice(family[-3:])
        inherit = [n for n in files if parent and "layers" in n and draw.random() < 0.8]
        own = {
            "memory/pages": changed(files["memory/pages"], draw),
            f"layers/{number + 1}": changed(files["memory/pages"][: 2 * PAGE], draw),
        }
        saved = saver.take(own, parent, inherit)
        living[saved] = whole = own | {name: files[name] for name in inherit}
        assert saver.read(saved, by=saver.store) == whole
        if draw.random() < 0.3:  # Its session goes on elsewhere, perhaps without its memory.
            with saver.worker().open(saved.record, draw.choice((None, "layers/"))) as opened:
                saved = opened.saved
        family.append((saved, whole))
        if draw.random() < 0.6:
            del living[victim := draw.choice(list(living))]
            ledger.snapshots.delete("default", victim.record.id)
            saver.left()
    objects = ledger.connection.objects
    assert saver.charged() == sum(len(data) for key in saver.left() for data in objects.get(key))
    for saved, files in living.items():
        assert saver.read(saved) == files
        ledger.snapshots.delete("default", saved.record.id)
    saver.assert_nothing_left()


def test_a_save_stores_only_new_pages_however_the_rest_have_shifted(saver):
    first = saver.take({"memory/pages": (pages := noise(MIB))})
    with saver.worker().open(first.record) as opened:
        files = {"memory/pages": noise(PAGE, 1) + pages, "layers/0": pages[PAGE:]}
        second = saver.take(files, opened.saved)
    assert PAGE < second.record.stored < 2 * PAGE
    assert saver.read(second) == files


def test_a_long_line_of_saves_stays_small_and_quick_to_fetch(saver, ledger, monkeypatch):
    monkeypatch.setattr(packing, "PACK_PAGES", 128)
    draw, pages = random.Random(0), bytearray(noise(256 * PAGE))
    saved, written, rounds = saver.take({"memory/pages": pages}), 0, scaled(80)
    for _ in range(rounds):
        for at in draw.sample(range(256), 3):
            pages[at * PAGE : (at + 1) * PAGE] = draw.randbytes(PAGE)
        parent, saved = saved, saver.take({"memory/pages": pages}, saved)
        ledger.snapshots.delete("default", parent.record.id)
        written += saved.record.stored
        assert len(saved.manifest.packs) <= packing.MOST_SMALL + 5
        assert sum(pack.pages for pack in saved.manifest.packs) <= 2 * 256
    assert written < 6 * rounds * 3 * PAGE
    assert saver.read(saved) == {"memory/pages": pages}


def test_a_pack_that_is_mostly_unused_is_let_go(saver, ledger):
    first = saver.take({"memory/pages": (pages := noise(16 * PAGE))})
    saver.take({"memory/pages": pages[:PAGE]}, first)
    ledger.snapshots.delete("default", first.record.id)
    assert saver.charged() < 2 * PAGE


def test_holes_and_zeros_are_neither_stored_nor_written(saver):
    with saver.store.staging() as folder:
        with (folder / "scratch").open("wb") as file:
            file.write(bytes(MIB))
            file.seek((1 << 38) + 5)
            file.write(b"far")
            file.truncate(1 << 39)
        saved = saver.store.save(folder, SnapshotFacts(**FACTS), {}, UNLIMITED)
    assert saved.record.size == PAGE
    with (
        saver.worker().open(saved.record) as opened,
        (opened.folder / "scratch").open("rb") as file,
    ):
        info = os.fstat(file.fileno())
        assert (info.st_size, info.st_blocks * 512 < MIB) == (1 << 39, True)
        assert os.pread(file.fileno(), 5, (1 << 38) + 4) == b"\0far\0"


def test_notes_come_back_and_are_each_readers_own(saver):
    notes = {"text": "a\n\udc80é", "list": [1]}
    saved, worker = saver.take({"layers/empty": b""}, notes=notes), saver.worker()
    for _ in range(2):
        with worker.open(saved.record) as opened:
            assert opened.notes == notes
            opened.notes["list"].clear()
    assert saver.read(saved) == {"layers/empty": b""}


def test_only_what_is_asked_for_is_fetched(saver):
    saved, worker = saver.take(FILES), saver.worker()
    assert saver.read(saved, "layers/", by=worker) == {"layers/0": FILES["layers/0"]}
    assert worker.held() == []
    assert saver.read(saved, by=worker) == FILES
    assert worker.held() == [saved.record.id]


def test_layers_that_were_not_fetched_can_be_inherited(saver):
    worker = saver.worker()
    with worker.open(saver.take(FILES).record, "memory/") as opened:
        assert worker.held() == [opened.saved.record.id]
        child = saver.take({"memory/pages": FILES["memory/pages"]}, opened.saved, ["layers/0"])
    assert child.record.stored < PAGE
    assert saver.read(child) == FILES


def test_tenants_share_nothing(saver):
    mine, theirs = saver.take(FILES), saver.take(FILES, tenant="other")
    assert not set(mine.manifest.packs) & set(theirs.manifest.packs)
    with pytest.raises(ValueError, match="own tenant"):
        saver.save(FILES, mine, tenant="other")


def test_a_parent_may_be_deleted_during_its_childs_save(saver, ledger, monkeypatch):
    parent, objects = saver.take(FILES), ledger.connection.objects
    put = objects.put

    def deleting(*arguments):
        ledger.snapshots.delete("default", parent.record.id)
        saver.left()
        put(*arguments)

    monkeypatch.setattr(objects, "put", deleting)
    assert saver.read(saver.take(FILES, parent)) == FILES


def test_one_that_is_deleted_during_a_fetch_is_not_called_damaged(saver, ledger):
    saved, worker = saver.take(FILES), saver.worker()
    saver.read(saved, "layers/", by=worker)
    ledger.snapshots.delete("default", saved.record.id)
    saver.left()
    with pytest.raises(SnapshotNotFound):
        saver.read(saved, by=worker)


@pytest.mark.parametrize("part", ["manifest", "pack"])
@pytest.mark.parametrize("damage", ["flipped", "cut", "removed"])
def test_damage_is_an_error_and_no_later_save_builds_on_it(saver, store_folder, part, damage):
    saved, worker = saver.take(FILES), saver.worker()
    victim = saved.record.id if part == "manifest" else saved.manifest.packs[1].id
    whole = (path := store_folder / "v1" / key_of(victim)).read_bytes()
    path.write_bytes(whole[:-1] + (b"" if damage == "cut" else bytes([whole[-1] ^ 1])))
    if damage == "removed":
        path.unlink()
    with pytest.raises(SnapshotDamaged, match=saved.record.id) as error:
        saver.read(saved, by=worker)
    assert str(store_folder) not in error.value.public_message
    assert worker.held() == []
    assert saver.read(saver.take(FILES, saved)) == FILES
    path.write_bytes(whole)
    assert saver.read(saved, by=worker) == FILES


def test_a_manifest_of_a_later_release_is_refused(saver, monkeypatch):
    with monkeypatch.context() as later:
        later.setattr(manifest, "VERSION", 2)
        saved = saver.take(FILES)
    with pytest.raises(GoldcageError, match="newer Goldcage"):
        saver.read(saved)


def test_a_store_that_is_away_fails_saves_and_fetches_until_it_is_back(saver, store_folder):
    parent = saver.take(FILES)
    before, away = saver.left(), store_folder.rename(store_folder.with_name("away"))
    with patience(0):
        with pytest.raises(Unavailable, match="cannot use the store"):
            saver.save({"memory/pages": noise(MIB, 2)}, parent)
        with pytest.raises(Unavailable):
            saver.read(parent)
    away.rename(store_folder)
    assert saver.left() == before
    assert saver.read(parent) == FILES


def test_a_caller_hears_of_a_wait_for_the_store_and_can_end_it(saver, store_folder):
    def waiting(what, cause):
        raise LookupError(what, threading.current_thread())

    store_folder.rmdir()
    with patience(600, waiting=waiting), pytest.raises(LookupError) as error:
        saver.save(FILES)
    assert error.value.args == ("the store", threading.current_thread())
    assert saver.charged() == 0


def test_with_no_store_a_save_says_so(redis_server, tmp_path, monkeypatch):
    monkeypatch.delenv("GOLDCAGE_STORE")
    with Ledger(Settings.load(redis_url=redis_server.url)) as ledger:
        saver = Saver(ledger, tmp_path)
        with pytest.raises(ConfigError, match="set GOLDCAGE_STORE"):
            saver.save(FILES)
        saver.close()


@pytest.mark.parametrize("odd", ["link", "linked folder", "pipe", "many"])
def test_only_a_few_plain_files_are_saved(saver, tmp_path, odd):
    (tmp_path / "private").mkdir()
    (tmp_path / "private/file").write_text("the host's")
    with saver.store.staging() as folder:
        if odd == "pipe":
            os.mkfifo(folder / "odd")
        elif odd == "many":
            for number in range(MAX_FILES + 1):
                (folder / str(number)).touch()
        else:
            (folder / "odd").symlink_to(tmp_path / ("private/file" if odd == "link" else "private"))
        with pytest.raises(GoldcageError, match="the sandbox was saved as"):
            saver.store.save(folder, SnapshotFacts(**FACTS), {}, UNLIMITED)
    saver.assert_nothing_left()
