"""A full store, an absent one and a damaged snapshot, as each client and the gateway tell them."""

import httpx2
import pytest

from goldcage import Client, Overloaded, SnapshotDamaged, Unavailable
from goldcage_core.ledger.snapshots.drafts import key_of
from tests.support.waiting import WAIT
from tests.workers.sessions.support import python, ran


def test_a_tenant_with_no_room_is_overloaded_and_its_session_goes_on(way, terms):
    with Client(**way("cramped")) as cage:
        with cage.session(**terms) as session:
            ran(session, python("x = 1"))
            for call in (session.fork, session.pause):
                with pytest.raises(Overloaded, match=r"cannot \w+ the session: .* past the 1 MiB"):
                    call()
            assert ran(session, python("x")).value == "1"
        with pytest.raises(Overloaded, match=r"cannot open the session: .* past the 1 MiB"):
            cage.session(**terms, durable=True)


@pytest.mark.slow
def test_a_store_that_is_away_is_unavailable_and_is_not_named(site, terms):
    store, gateway = site.folder / "store", site.gateway
    key = gateway.key("default")
    with Client(gateway.url, key=key) as cage, cage.session(**terms) as session:
        away = store.rename(store.with_name("away"))
        try:
            with pytest.raises(Unavailable, match="cannot pause the session: cannot use the store"):
                session.pause()
            answer = httpx2.post(
                f"{gateway.url}/v1/sessions/{session.id}/snapshot",
                headers={"Authorization": f"Bearer {key}"},
                timeout=None,
            )
        finally:
            away.rename(store)
        assert (answer.status_code, str(store) in answer.text) == (503, False)
        assert "cannot use the store" in answer.json()["detail"]
        assert cage.delete_snapshot(session.snapshot().id)


def test_a_damaged_snapshot_says_so(site, terms):
    with site.cage.session(**terms) as session:
        taken = session.snapshot()
    site.workers[-1].stop()  # Its cache has the snapshot whole.
    (manifest,) = (site.folder / "store").rglob(key_of(taken.id))
    manifest.write_bytes(manifest.read_bytes()[:-1])
    site.worker(slots=2, grace=WAIT)
    with Client(site.gateway.url, key=site.gateway.key("default")) as remote:
        for cage in site.cage, remote:
            with pytest.raises(SnapshotDamaged, match=f"snapshot {taken.id} is damaged") as raised:
                cage.session(snapshot=taken.id, wait=WAIT)
            assert str(site.folder) not in str(raised.value)
    assert site.cage.delete_snapshot(taken.id)
