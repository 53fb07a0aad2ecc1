"""The snapshots on a host's disk: one fetch for all, within bounds, and gone when they are."""

import shutil
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from goldcage_core.contract.options import DAY
from goldcage_core.errors import HostError
from goldcage_workers.snapshots import cache
from tests.support.images import store_folder as store_folder
from tests.support.snapshots import files_in
from tests.support.snapshots import saver as saver
from tests.support.storage import MIB, noise
from tests.support.waiting import until

FILES = {"memory/pages": noise(MIB), "layers/0": b"a layer"}
KILLED_IN_MID_SAVE = """
import os, pathlib, sys
from goldcage_core.config.settings import Settings
from goldcage_core.ledger import Ledger
from tests.support.snapshots import Saver
ledger, home = Ledger(Settings.load(redis_url=sys.argv[1])), pathlib.Path(sys.argv[2])
put = ledger.connection.objects.put
ledger.connection.objects.put = lambda *arguments: (put(*arguments), os.kill(os.getpid(), 9))
saver = Saver(ledger, home)
saver.save({"memory/pages": b"unsaved"}, by=saver.worker(home))
"""


@pytest.fixture
def home(tmp_path):
    return tmp_path / "home"


def test_many_askers_share_one_fetch_and_its_saver_needs_none(saver, ledger, monkeypatch):
    saved, worker, objects = saver.take(FILES), saver.worker(), ledger.connection.objects
    get, asked = objects.get, []
    monkeypatch.setattr(objects, "get", lambda key: asked.append(key) or get(key))
    assert saver.read(saved, by=saver.store) == FILES
    assert not asked
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(lambda _: saver.read(saved, by=worker), range(8))) == [FILES] * 8
    assert set(Counter(asked).values()) == {1}


def test_past_its_budget_the_longest_unused_goes_but_none_that_is_open(saver):
    first, second, third = (saver.take(FILES) for _ in range(3))
    worker = saver.worker(budget=5 * MIB // 2)
    with worker.open(first.record) as opened:
        for each in (second, third):
            saver.read(each, by=worker)
        until(lambda: worker.held() == [third.record.id, first.record.id], "an eviction")
        assert files_in(opened.folder) == FILES


def test_a_hosts_workers_share_one_fetch_and_build_on_it(saver, ledger, home, monkeypatch):
    saved, workers = saver.take(FILES), [saver.worker(home) for _ in range(4)]
    get, asked = (objects := ledger.connection.objects).get, []
    assert saver.read(saved, "layers/", by=workers[0]) == {"layers/0": b"a layer"}
    monkeypatch.setattr(objects, "get", lambda key: asked.append(key) or get(key))
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda by: saver.read(saved, by=by), workers)) == [FILES] * 4
    workers[0].close()
    with (late := saver.worker(home)).open(saved.record) as opened:
        child = saver.save({"memory/pages": FILES["memory/pages"]}, opened.saved, by=late)
    assert set(Counter(asked).values()) == {1}
    assert child.record.stored < 4096
    workers[1].cache.tidy()
    assert workers[1].held() == [child.record.id, saved.record.id]


def test_one_budget_bounds_them_all_and_spares_what_any_has_open(saver, home):
    first, second, third = (saver.take(FILES) for _ in range(3))
    reader, *others = (saver.worker(home, budget=5 * MIB // 2) for _ in range(3))
    with reader.open(first.record) as opened:
        for each, worker in zip((second, third), others, strict=True):
            saver.read(each, by=worker)
        until(lambda: worker.held() == [third.record.id, first.record.id], "an eviction")
        assert files_in(opened.folder) == FILES
    assert saver.read(second, by=others[0]) == FILES


def test_the_disk_keeps_its_reserve(saver, home, monkeypatch):
    def disk_of_three_mib(path, real=shutil.disk_usage):
        return real(path)._replace(free=3 * MIB - sum(map(len, files_in(home).values())))

    first, second, large = saver.take(FILES), saver.take(FILES), saver.take({"a": noise(2 * MIB)})
    monkeypatch.setattr(shutil, "disk_usage", disk_of_three_mib)
    worker = saver.worker(home, reserve=3 * MIB // 2)
    for each in (first, second):
        assert saver.read(each, by=worker) == FILES
    assert worker.held() == [second.record.id]
    with pytest.raises(HostError, match="lacks 1 MiB"):
        saver.read(large, by=worker)
    with pytest.raises(HostError, match="lacks"), worker.staging(2 * MIB):
        pass


def test_a_deleted_snapshot_leaves_the_disk(saver, ledger, home, monkeypatch):
    monkeypatch.setattr(cache, "TIDY_EVERY", 0.01)
    saved = saver.take(FILES)
    saver.read(saved, by=saver.worker(home))
    assert files_in(home)
    ledger.snapshots.delete("default", saved.record.id)
    until(
        lambda: not list(home.glob("*/*/entries/*")) + list(home.glob("*/*/work/*/*")),
        "its files to go",
    )


def test_a_durable_session_leaves_only_its_last_state(saver):
    saved = saver.take(FILES, hidden=True)
    for _ in range(3):
        saved = saver.take(FILES, saved, hidden=True)
    assert saver.store.held() == [saved.record.id]


def test_layers_are_inherited_from_a_parent_that_is_gone_from_everywhere(saver, ledger):
    parent = saver.take(FILES)
    ledger.snapshots.delete("default", parent.record.id)
    saver.store.cache.tidy()
    assert (saver.left(), saver.store.held()) == (set(), [])
    assert saver.read(saver.take({}, parent, ["layers/0"])) == {"layers/0": b"a layer"}


def test_a_killed_worker_leaves_nothing_and_a_live_one_is_left_alone(
    clock, saver, home, redis_server
):
    saved, neighbour = saver.take(FILES), saver.worker(home)
    saver.read(saved, by=neighbour)
    before = saver.left(), files_in(home)
    killed = subprocess.run([sys.executable, "-c", KILLED_IN_MID_SAVE, redis_server.url, home])
    assert killed.returncode == -9
    assert saver.left() > before[0]
    assert b"unsaved" in files_in(home).values()

    next_one = saver.worker(home)
    clock.advance(DAY)
    assert (saver.left(), files_in(home)) == before
    assert (home / "snapshot-cache").stat().st_mode & 0o077 == 0
    neighbour.close()
    next_one.close()
    assert not files_in(home)
