"""Snapshots in the ledger: who finds them, what they count for, and that none leaks."""

import pytest

from goldcage import Action, InvalidAction
from goldcage_core.contract.options import DAY
from goldcage_core.errors import (
    GoldcageError,
    ImageNotFound,
    Overloaded,
    QuotaExceeded,
    SnapshotNotFound,
    Unavailable,
)
from goldcage_core.ledger.content.overflow import HOLD
from goldcage_core.ledger.jobs.claims import Superseded
from goldcage_core.ledger.snapshots import drafts
from goldcage_core.policy.tenants import Allowance
from tests.support.cli import Cli
from tests.support.images import Builder
from tests.support.images import store_folder as store_folder
from tests.support.snapshots import saver as saver
from tests.support.storage import MIB, noise

FILES = {"memory/pages": noise(100_000)}


def ids(ledger, tenant="default"):
    return [each.id for each in ledger.snapshots.all(tenant)]


def test_a_snapshot_is_found_only_once_committed_and_only_by_its_tenant(saver, ledger):
    saved = saver.save(FILES)
    assert not ledger.snapshots.find("default", saved.record.id, hidden=True)
    record = saver.store.commit(saved, "ready")
    assert saver.store.commit(saved, "ready") == record
    for asked in (record.id, "ready"):
        assert ledger.snapshots.get("default", asked) == record
        with pytest.raises(SnapshotNotFound):
            ledger.snapshots.get("other", asked, hidden=True)
        assert not ledger.snapshots.delete("other", asked)
    assert (ids(ledger), ids(ledger, "other")) == ([record.id], [])
    assert record.info().stored_bytes == saver.charged() > 100_000


@pytest.mark.parametrize("name", ["", "a:refs", "\ud800", "x" * 9999, None, 7], ids=range(6))
def test_what_is_no_name_finds_nothing(saver, ledger, name):
    with pytest.raises(SnapshotNotFound) as refusal:
        ledger.snapshots.get("default", name)
    assert len(str(refusal.value)) < 300


def test_a_saved_state_cannot_be_listed_named_or_deleted(saver, ledger):
    record = saver.take(FILES, hidden=True).record
    assert not ledger.snapshots.find("default", record.id)
    assert not ledger.snapshots.delete("default", record.id)
    assert ids(ledger) == ids(ledger, None) == []
    assert ledger.storage.free("default").snapshots == 0
    assert ledger.snapshots.get("default", record.id, hidden=True) == record


def test_a_name_moves_to_the_newest_and_stays_when_the_older_goes(saver, ledger):
    old, new = (saver.take(FILES, name="ready").record.id for _ in range(2))
    assert ledger.snapshots.get("default", old).name is None
    assert ledger.snapshots.delete("default", old)
    assert ledger.snapshots.get("default", "ready").id == new
    assert ledger.snapshots.delete("default", "ready")
    saver.assert_nothing_left()


def test_pages_go_newest_first(saver, ledger):
    made = [saver.take({}, tenant=tenant).record.id for tenant in "aabaa"]
    first = ledger.snapshots.page("a", limit=2)
    second = ledger.snapshots.page("a", before=first.next, limit=2)
    assert [each.id for each in first.items + second.items] == [made[n] for n in (4, 3, 1, 0)]
    assert second.next is None
    assert ids(ledger, None) == made[::-1]


def test_it_expires_within_max_keep_and_with_no_reaper(clock, saver, ledger):
    short = Allowance(max_keep=DAY)
    with pytest.raises(InvalidAction, match="keep"):
        saver.take(FILES, allowance=short, keep=2 * DAY)
    usual = saver.take(FILES).record.id
    saver.take(FILES, allowance=short, name="short")
    clock.advance(DAY + 1)
    assert ids(ledger) == [usual]
    assert not ledger.snapshots.find("default", "short")
    clock.advance(29 * DAY)
    saver.assert_nothing_left()


def test_a_save_that_is_never_committed_lapses(clock, saver):
    parent = saver.take(FILES)
    before = saver.left()
    saved = saver.save({"memory/pages": FILES["memory/pages"] + noise(9999, 1)}, parent)
    assert saver.left() > before
    clock.advance(HOLD + 1)
    assert saver.left() == before
    with pytest.raises(Unavailable, match="take it again"):
        saver.store.commit(saved)
    assert saver.read(parent) == FILES


def test_what_a_frozen_worker_writes_after_the_sweep_is_swept_too(clock, saver, monkeypatch):
    objects = saver.ledger.connection.objects
    put = objects.put

    def late(*arguments):
        clock.advance(HOLD + 1)
        saver.left()
        put(*arguments)

    monkeypatch.setattr(objects, "put", late)
    with pytest.raises(Unavailable):
        saver.save(FILES)
    saver.assert_nothing_left()


def test_abandoning_frees_a_save_but_not_one_that_was_committed(saver):
    saver.store.abandon(saver.save(FILES))
    saver.assert_nothing_left()
    saver.store.abandon(kept := saver.take(FILES))
    saver.left()
    assert saver.read(kept) == FILES


def test_a_superseded_attempt_commits_nothing(saver, ledger, hand):
    hand.submit(Action.shell("true"))
    claim, saved = hand.begin(), saver.save(FILES)
    with pytest.raises(Superseded):
        saver.store.commit(saved, "ready", fence=(claim.job.id, "another"))
    assert ids(ledger) == []
    assert saver.store.commit(saved, "ready", fence=(claim.job.id, claim.token)).name == "ready"


def test_past_max_stored_mb_a_save_is_refused_and_the_last_one_stays(saver):
    most, files = Allowance(max_stored_mb=6), {"memory/pages": noise(MIB)}
    parent = saver.take(files, allowance=most)
    before = saver.left(), saver.charged()
    with pytest.raises(QuotaExceeded, match=r"the snapshot would take .* past the 6 MiB"):
        saver.save({"memory/pages": noise(9 * MIB)}, parent, allowance=most)
    assert (saver.left(), saver.charged()) == before
    assert saver.read(parent) == files


def test_a_full_store_refuses_a_save(saver, ledger, tmp_path):
    ledger.connection.redis.hset("goldcage:store-room", mapping={"capacity": MIB, "free": 1000})
    (tmp_path / "disk").write_bytes(noise(9999))
    with pytest.raises(Overloaded, match="the store has no room for the snapshot"):
        saver.save(FILES)
    with pytest.raises(Overloaded, match="the store has no room"):
        saver.store.keep_disk("d" * 64, tmp_path / "disk")
    saver.assert_nothing_left()


def test_a_tenant_has_only_so_many_but_its_sessions_are_still_saved(saver, monkeypatch):
    monkeypatch.setattr(drafts, "MAX_SNAPSHOTS", 1)
    overtaken = saver.save({})
    saver.take({})
    for attempt in (lambda: saver.save({}), lambda: saver.store.commit(overtaken)):
        with pytest.raises(QuotaExceeded, match="snapshots that it may have"):
            attempt()
    assert saver.take({}, hidden=True).record.hidden


def test_a_record_of_a_later_release_is_refused(saver, ledger):
    record = saver.take({}).record
    later = record.model_copy(update={"version": 2}).model_dump_json(exclude_none=True)
    ledger.connection.redis.set(f"goldcage:snapshot:{record.id}", later)
    with pytest.raises(GoldcageError, match="newer Goldcage"):
        ledger.snapshots.get("default", record.id)


@pytest.mark.parametrize("how", ["deleted", "rebuilt", "expired"])
def test_a_tenants_image_outlives_its_name_for_its_snapshots(clock, saver, ledger, how):
    builder = Builder(ledger)
    image = builder.build()
    saved = saver.take(FILES, own_image=True, image_record=image)
    if how == "deleted":
        ledger.images.delete("default", "app")
    elif how == "rebuilt":
        builder.build(content=b"other files")
    else:
        ledger.connection.redis.zadd("goldcage:charge-ends", {image.id: 0})
    assert image.key in saver.left()
    assert ledger.images.find("default", "app") != image
    assert ledger.snapshots.get("default", saved.record.id).image_record == image
    child = saver.take(FILES, saved, own_image=True, image_record=image)
    for each in (saved, child):
        ledger.snapshots.delete("default", each.record.id)
    assert image.key not in saver.left()
    with pytest.raises(ImageNotFound, match="deleted or replaced"):
        saver.save(FILES, own_image=True, image_record=image)


def test_an_image_that_has_its_name_outlives_its_snapshots(saver, ledger):
    image = Builder(ledger).build()
    ledger.snapshots.delete("default", saver.take(FILES, image_record=image).record.id)
    assert image.key in saver.left()
    assert saver.charged() == image.stored


def test_a_session_can_be_saved_after_its_image_is_deleted(clock, saver, ledger):
    builder = Builder(ledger)
    image = builder.build()
    session = builder.open(image="app", idle=3000)
    ledger.images.delete("default", "app")
    for _ in range(2):
        clock.advance(HOLD / 2 + 1)
        builder.beat(session)
    assert image.key in saver.left()
    saver.store.abandon(saver.save(FILES, own_image=True, image_record=image))
    ledger.sessions.close(session.job.id)
    assert image.key not in saver.left()


def test_a_disk_is_stored_once_for_nobody_and_goes_after_its_last_snapshot(clock, saver, tmp_path):
    (disk := tmp_path / "disk").write_bytes(content := noise(MIB))
    saver.store.keep_disk(digest := "d" * 64, disk)
    stored = saver.left()
    saver.worker().keep_disk(digest, disk)
    assert saver.left() == stored
    assert saver.ledger.storage.standing().holders == []

    saver.take({}, tenant="a", disks={"base": digest}, keep=DAY)
    saver.take({}, tenant="b", disks={"base": digest}, keep=40 * DAY)
    for days in (2, 37, 1.5):
        clock.advance(days * DAY)
        assert saver.left() >= stored
        with saver.worker().open_disk(digest) as path:
            assert path.read_bytes() == content
    clock.advance(DAY + 1)
    saver.assert_nothing_left()
    with pytest.raises(Unavailable):
        saver.save({}, disks={"base": digest})


def test_taking_and_deleting_are_audited(saver, ledger):
    record = saver.take({}, name="private").record
    saver.take({}, hidden=True)
    ledger.snapshots.delete("default", "private")
    events = sorted(ledger.audit.take("worker", None).events, key=lambda each: each.serial)
    assert [(each.event, each.session, each.reason) for each in events] == [
        ("published", record.session, f"snapshot {record.id} was taken"),
        ("deleted", record.session, f"snapshot {record.id} was deleted"),
    ]


def test_goldcage_storage_shows_and_frees_them(saver, redis_server, store_folder, tmp_path):
    cli = Cli(tmp_path, GOLDCAGE_REDIS_URL=redis_server.url, GOLDCAGE_STORE=str(store_folder))
    record = saver.take(FILES, name="ready").record
    assert record.id in cli("storage", "show", "default").stdout.decode()
    assert cli.json("storage", "show", "default")["snapshots"][0]["name"] == "ready"
    freed = cli.json("storage", "free", "default")
    assert (freed["snapshots"], freed["bytes"]) == (1, record.stored)
    saver.assert_nothing_left()
