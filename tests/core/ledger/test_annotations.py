"""What fronts keep of a session or an upload, and the tokens that are among that."""

import pytest

from goldcage import SessionNotFound
from goldcage_core.contract.ids import new_id
from goldcage_core.errors import QuotaExceeded
from goldcage_core.ledger.access import annotations, keys
from goldcage_core.ledger.access.annotations import Annotations, Expiry
from goldcage_core.ledger.access.keys import Keys


@pytest.fixture
def noted(ledger):
    return Annotations(ledger.connection)


def test_a_sessions_go_with_it(ledger, holder, noted, redis_server):
    session = holder.open().job.id
    noted.put(session, {"a:1": "x", "a:2": "y", "b": "z"})
    noted.remove(session, "a:2")
    assert noted.put_first(session, "a:1", "other") == "x"
    assert (noted.read(session, "a:"), noted.get(session, "a")) == ({"a:1": "x"}, None)
    assert [*noted.of_all_sessions("b")] == ["z"]
    ledger.sessions.close(session)
    with pytest.raises(SessionNotFound):
        noted.put(session, {"late": ""})
    assert not redis_server.client.keys("*annotat*")


def test_their_number_is_bounded(noted, monkeypatch, redis_server):
    monkeypatch.setattr(annotations, "MAX_ANNOTATIONS", 1)
    monkeypatch.setattr(annotations, "MAX_SUBJECTS", 1)
    noted.put(subject := new_id(), {"a": "1"}, Expiry("acme", 60))
    noted.put(subject, {"a": "2"}, Expiry("acme", 60))
    noted.put(new_id(), {"a": "1"}, Expiry("other", 60))
    for to, name in ((subject, "b"), (new_id(), "a")):
        with pytest.raises(QuotaExceeded):
            noted.put(to, {name: ""}, Expiry("acme", 60))
    assert all(redis_server.client.ttl(key) > 0 for key in redis_server.client.keys("*annotat*"))


def test_a_token_lasts_as_long_as_its_key_and_its_session(ledger, holder):
    known = Keys(ledger.connection)
    (key, _), (other, _) = known.create(), known.create()
    first, second = holder.open().job.id, holder.open().job.id
    token, others, seconds = (
        known.token(*each) for each in ((key.id, first), (other.id, first), (other.id, second))
    )
    assert (known.token(key.id, first), known.find_by_token(token).id) == (token, key.id)
    assert sorted(known.session_tokens()) == sorted((token, others, seconds))
    assert not known.find(token)
    assert not known.find_by_token(others.replace(first, second))
    known.revoke(key.id)
    ledger.sessions.close(second)
    assert [bool(known.find_by_token(each)) for each in (token, others, seconds)] == [0, 1, 0]


def test_a_key_has_two_spellings(ledger):
    known = Keys(ledger.connection)
    key, secret = known.create()
    assert int((spelled := keys.e2b_spelling(secret)).removeprefix("e2b_"), 16)
    assert keys.usual_spelling(spelled) == keys.usual_spelling(secret) == secret
    assert known.revoke(spelled).id == key.id
