"""How long the content of sessions' snapshots and saved states stays, and who pays for it."""

import pytest

from goldcage import Action
from goldcage_core.errors import Overloaded, QuotaExceeded
from goldcage_core.ledger.content.overflow import HOLD
from goldcage_core.policy import Policy
from goldcage_core.policy.tenants import Allowance
from tests.support import saving_by_hand
from tests.support.images import store_folder as store_folder
from tests.support.snapshots import saver as saver
from tests.support.storage import MIB, noise

FILES = {"memory/pages": noise(2 * MIB)}
SMALL = Allowance(max_stored_mb=1)


@pytest.fixture
def worker(ledger):
    return saving_by_hand.Saver(ledger, "one")


def test_copies_share_a_deleted_snapshots_packs_until_each_is_saved_or_ends(saver, worker, ledger):
    origin = saver.take(FILES)
    first, second = (worker.open_saved(snapshot=origin.record.id).job.id for _ in range(2))
    assert ledger.snapshots.delete("default", origin.record.id)
    assert not ledger.snapshots.existing([origin.record.id])
    assert not ledger.snapshots.delete("default", origin.record.id)
    saver.left()

    child = saver.take(FILES, origin, session=first)
    assert child.record.stored < 1000
    ledger.snapshots.delete("default", child.record.id)
    assert saver.charged() > 2 * MIB
    ledger.sessions.close(second)
    assert (saver.left(), saver.charged()) == (set(), 0)
    assert ledger.connection.redis.keys("goldcage:*snapshot*") == []


def test_a_copy_that_an_earlier_release_removed_holds_nothing(clock, saver, worker, ledger):
    origin = saver.take(FILES).record.id
    copy = worker.open_saved(snapshot=origin).job.id
    ledger.snapshots.delete("default", origin)
    ledger.connection.redis.delete(f"goldcage:session:{copy}")
    clock.advance(HOLD + 1)
    saver.left()
    assert ledger.connection.redis.keys("goldcage:*snapshot*") == []
    assert saver.charged() == 0


def test_a_replaced_state_outlasts_the_writes_that_redis_may_lose(clock, saver, worker):
    hold = worker.open_saved(durable=True)
    old = saver.save(FILES, hidden=True, session=hold.job.id)
    worker.finish(worker.run(hold), saved=old.record.id, session_token=hold.token)
    content = {each for each in saver.left() if each.endswith("/snapshot")}
    worker.commit(hold, worker.run(hold))
    clock.advance(5)
    assert content & saver.left() == content != set()
    clock.advance(6)
    assert not content & saver.left()


def test_no_quota_refuses_a_move_and_its_state_goes_with_the_resume(saver, worker, ledger):
    worker.policy = Policy(tenants={"*": SMALL})
    hold = worker.open()
    terms = {"hidden": True, "session": hold.job.id, "allowance": SMALL}
    state = saver.save(FILES, moving=True, **terms)
    ledger.sessions.release(hold.job.id, hold.token, saved=state.record.id, resume=True)
    assert saver.charged() > 2 * MIB
    step = worker.step(hold.job.id, Action.shell("true"))
    with pytest.raises(QuotaExceeded):  # Nothing that lasts can have its packs for free.
        saver.save(FILES, state, **terms)

    assert worker.resume().snapshot.id == state.record.id
    assert (saver.charged(), worker.session(hold).saved) == (0, None)
    assert worker.steps.take().job.id == step


def test_a_move_needs_real_room_and_no_share_of_it(saver, worker, ledger):
    terms = {"hidden": True, "session": worker.open().job.id, "moving": True}
    room = {"capacity": 9 * MIB, "free": 2 * MIB + 9999}
    ledger.connection.redis.hset("goldcage:store-room", mapping=room)
    saver.save(FILES, **terms)
    with pytest.raises(Overloaded, match="the store has no room"):
        saver.save(FILES, **terms)


def test_a_durable_session_keeps_its_state_and_so_moves_within_its_quota(saver, worker):
    session = worker.open_saved(durable=True).job.id
    with pytest.raises(QuotaExceeded):
        saver.save(FILES, hidden=True, session=session, allowance=SMALL, moving=True)
