"""The records of addresses: how they are kept, and when they stop."""

import json
import math

import pytest

from goldcage import Client, GoldcageError, InvalidAction, SessionEnded
from goldcage_core.contract.addresses import LONGEST_LIFE, MAX_ADDRESSES
from goldcage_core.errors import QuotaExceeded
from goldcage_core.ledger.access.addresses import LABEL, Addresses
from goldcage_core.ledger.access.keys import Keys
from tests.support.by_hand import Holder


@pytest.fixture
def addresses(ledger):
    return Addresses(ledger.connection)


@pytest.fixture
def session(ledger):
    return Holder(ledger).open().job.id


def test_redis_holds_a_versioned_record_and_never_the_secret(addresses, session, redis_server):
    label, redis = addresses.create(session, 80, 60, "*"), redis_server.client
    assert LABEL.fullmatch(label)
    (name,) = redis.keys("goldcage:address:*")
    held = [name, redis.get(name), *redis.zrange(f"goldcage:session:{session}:addresses", 0, -1)]
    assert label[4:] not in repr(held)
    found = addresses.find(label)
    assert (found.address.version, found.address.port, found.session.id) == (1, 80, session)

    redis.set(name, json.dumps(json.loads(redis.get(name)) | {"version": 2}))
    with pytest.raises(GoldcageError, match="newer Goldcage"):
        addresses.find(label)


def test_an_address_ends_with_its_life_or_its_key(addresses, session, ledger, clock):
    keys = Keys(ledger.connection)
    brief, revoked = keys.create(expires_in=2)[0], keys.create()[0]
    lasting = addresses.create(session, 80, 600, "*")
    ending = [addresses.create(session, 80, 600, "*", key.id) for key in (brief, revoked)]
    ending.append(addresses.create(session, 80, 2, "*"))
    assert addresses.find(ending[0]).seconds_left <= 2
    keys.revoke(revoked.id)
    clock.advance(2)
    assert [addresses.find(label) for label in ending] == [None] * 3
    assert addresses.find(lasting)


def test_a_sessions_end_leaves_none_of_its_addresses(addresses, session, ledger, redis_server):
    label = addresses.create(session, 80, 600, "*")
    ledger.sessions.close(session)
    assert addresses.find(label) is None
    assert addresses.create(session, 80, 600, "*") is None
    assert redis_server.client.keys("*address*") == []


def test_a_session_has_so_many_addresses_at_once(addresses, session, clock):
    for _ in range(MAX_ADDRESSES - 1):
        addresses.create(session, 80, 600, "*")
    addresses.create(session, 80, 3, "*")
    with pytest.raises(QuotaExceeded, match="256 addresses") as refusal:
        addresses.create(session, 80, 600, "*")
    assert 0 < refusal.value.retry_after <= 3
    clock.advance(3)
    assert addresses.create(session, 80, 600, "*")


def test_a_client_of_redis_uses_what_a_gateway_announced(addresses, session, cage):
    addresses.announce("https://*.example.net/")
    attached = cage.attach(session)
    label = attached.url(80).removeprefix("https://").removesuffix(".example.net/")
    assert 3000 < addresses.find(label).seconds_left <= 3600
    for port in (0, 65536, "80", True):
        with pytest.raises(InvalidAction, match=r"^port: "):
            attached.url(port)
    for expires in (0, -1, math.nan, math.inf, LONGEST_LIFE + 1, "60", True, None):
        with pytest.raises(InvalidAction, match=r"^expires: "):
            attached.url(80, expires=expires)
    attached.close()
    with pytest.raises(SessionEnded):
        attached.url(80)


def test_a_producers_policy_refuses_an_address_on_the_record(
    session, ledger, redis_server, tmp_path, monkeypatch
):
    (policy := tmp_path / "policy.toml").write_text("ports = false\n")
    monkeypatch.setenv("GOLDCAGE_POLICY", str(policy))
    with Client(redis_server.url) as cage, pytest.raises(InvalidAction, match="ports = false"):
        cage.attach(session).url(80)
    (event,) = ledger.audit.take("worker", None).events
    assert (event.event, event.refusal) == ("refused", "policy")
    assert "ports = false" in event.reason
