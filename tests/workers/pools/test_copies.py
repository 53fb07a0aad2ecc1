"""The pool's copies of snapshots, on real gVisor sandboxes."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import pytest

from goldcage_core.config.settings import Settings
from goldcage_core.errors import SnapshotDamaged
from goldcage_core.ledger import Ledger
from goldcage_core.ledger.snapshots.records import SnapshotFacts
from goldcage_workers.pools import copies as copies_module
from goldcage_workers.pools import warm_pool
from goldcage_workers.pools.copies import Copies
from goldcage_workers.pools.warm_pool import WarmPool
from goldcage_workers.runtimes.gvisor import Gvisor
from goldcage_workers.snapshots.saving import Saver
from goldcage_workers.snapshots.session_sandbox import SessionSandbox, Setup
from goldcage_workers.snapshots.store import SnapshotStore
from tests.support.redis_server import RedisServer
from tests.support.snapshots import FACTS, UNLIMITED
from tests.support.waiting import WAIT, until
from tests.workers.support import is_paused


class Recorded(Copies):
    """Keeps every sandbox that it restores. `before` is called ahead of each."""

    def __init__(self, *parts):
        super().__init__(*parts)
        self.made, self.before = [], lambda: None

    def restore(self, copy):
        self.before()
        self.made.append(sandbox := super().restore(copy))
        return sandbox


@pytest.fixture(scope="module")
def parent(tmp_path_factory, shape):
    """Saves a running sandbox. The first save stores the base image, so the tests share one."""
    folder = tmp_path_factory.mktemp("copies")
    (folder / "store").mkdir()
    for name in "bin", "images":
        (folder / name).symlink_to(Settings.load().home / name)
    with ExitStack() as stack:
        redis = stack.enter_context(RedisServer(folder / "redis"))
        settings = Settings.load(redis_url=redis.url, store=str(folder / "store"), home=folder)
        ledger = stack.enter_context(Ledger(settings))
        store = stack.enter_context(closing(SnapshotStore(ledger.connection, folder)))
        runtime = stack.enter_context(closing(Gvisor(settings)))
        runtime.check()
        sandbox = SessionSandbox(Setup(shape=shape), lambda: runtime.start(shape))
        stack.callback(sandbox.destroy)
        yield Saver(sandbox, runtime, store)


@pytest.fixture
def record(parent):
    saved = parent.save(lambda: (SnapshotFacts(**FACTS), {}), UNLIMITED, hidden=False)
    return parent.store.commit(saved)


@pytest.fixture
def delete(parent, record):
    return lambda: parent.store.records.delete(record.tenant, record.id)


@pytest.fixture
def copies(gvisor, parent):
    return Recorded(gvisor, parent.store)


@pytest.fixture
def new_pool(gvisor, copies, monkeypatch):
    monkeypatch.setattr(copies_module, "LOOK_FOR_DELETIONS", 0.05)
    pools = []

    def new(budget_mb=1024):
        pools.append(WarmPool(gvisor, size=1, budget_mb=budget_mb, copies=copies))
        return pools[-1]

    yield new
    for pool in pools:
        pool.close()


def ready(pool):
    """Of each snapshot that is wanted, and under None of the plain shape."""
    return {each.get("snapshot"): each["ready"] for each in pool.shapes()}


def test_copies_wait_paused_from_the_second_request_until_the_snapshot_is_deleted(
    new_pool, copies, record, shape, delete
):
    pool = new_pool()
    pool.warm(shape)
    assert not pool.take_copy(record, shape).warm
    assert record.id not in ready(pool)
    pool.take_copy(record, shape)
    until(lambda: ready(pool) == {record.id: 1})
    until(lambda: is_paused(copies.made[-1]))
    assert not pool.take(shape).warm, "a plain job was given a tenant's copy"

    pool.take_copy(record, shape)
    until(lambda: ready(pool) == {record.id: 1})
    taken = pool.take_copy(record, shape)
    assert taken.warm
    assert not is_paused(taken)
    until(lambda: ready(pool) == {record.id: 1})
    waiting = copies.made[-1]
    assert waiting is not taken

    delete()
    until(lambda: ready(pool) == {None: 1} and not waiting.enclosure.folder.exists())


def test_a_deleted_snapshot_is_not_warmed(new_pool, copies, record, shape, delete, monkeypatch):
    monkeypatch.setattr(copies_module, "LOOK_FOR_DELETIONS", 10 * WAIT)
    pool = new_pool()
    pool.take_copy(record, shape)
    copies.before = delete
    pool.take_copy(record, shape)
    until(lambda: not ready(pool))
    assert len(copies.made) == 2


def test_a_copy_that_could_never_wait_takes_no_place(new_pool, record, shape):
    pool = new_pool(budget_mb=1)
    pool.warm(shape)
    assert all(pool.take_copy(record, shape) for _ in range(2))
    assert record.id not in ready(pool)


def test_a_snapshot_that_cannot_be_warmed_holds_up_no_other_sandbox(
    new_pool, copies, record, shape, monkeypatch
):
    def damaged_in_the_background():
        if threading.current_thread() is not threading.main_thread():
            raise SnapshotDamaged("damaged")

    monkeypatch.setattr(warm_pool, "_FAILURE_DELAY", 10 * WAIT)
    pool, copies.before = new_pool(), damaged_in_the_background
    pool.take_copy(record, shape)
    pool.take_copy(record, shape)
    pool.warm(shape)
    until(lambda: ready(pool) == {None: 1})


def test_no_copy_is_warmed_while_a_caller_waits_for_its_own(new_pool, copies, record, shape):
    pool, go_on, asked = new_pool(), threading.Event(), []

    def first_is_slow():
        asked.append(threading.current_thread().name)
        assert len(asked) > 1 or go_on.wait(WAIT)

    copies.before = first_is_slow
    with ThreadPoolExecutor(1) as thread:
        slow = thread.submit(pool.take_copy, record, shape)
        until(lambda: asked)
        pool.take_copy(record, shape)
        pool.take_copy(record, shape)
        with pool._changed:
            pool._refill(pool._demand.wanted(0))
            coming = pool._coming.total()
        go_on.set()
    assert slow.result()
    assert not coming
    until(lambda: ready(pool) == {record.id: 1})
