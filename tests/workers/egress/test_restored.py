"""The proxy of a sandbox that was restored, in which programs remember the one before."""

import base64
import json

import pytest
from cryptography import x509

from goldcage_core.errors import ConfigError
from goldcage_workers.egress import keyring
from tests.support.waiting import until
from tests.workers.egress.support import VALUE, get, leaks, reply, say, tunnel


@pytest.fixture
def restore(open_proxy, server):
    def restore(proxy, copy, **profile):
        notes = json.loads(json.dumps(proxy.notes()))
        return open_proxy(server, **{"secret": {}} | profile, inherited=notes, copy=copy)

    return restore


def arrives(proxy, server, header):
    get(proxy, server, Authorization=header)
    return server.seen[-1].headers["Authorization"]


def test_a_copy_honours_its_own_and_its_ancestors_placeholders_and_no_others(
    open_proxy, server, restore
):
    parent = open_proxy(server, secret={})
    child, sibling = restore(parent, True), restore(parent, True)
    grandchild = restore(child, True)
    tokens = [each.env["TOKEN"] for each in (parent, child, grandchild, sibling)]
    assert len(set(tokens)) == 4
    assert [arrives(grandchild, server, each) for each in tokens] == [*[VALUE] * 3, tokens[3]]
    assert [arrives(parent, server, each) for each in tokens] == [VALUE, *tokens[1:]]
    assert arrives(child, server, f"{tokens[3]} {tokens[0]} {tokens[1]}") == (
        f"{tokens[3]} {VALUE} {tokens[1]}"
    )
    basic = "Basic " + base64.b64encode(f"me:{tokens[0]}".encode()).decode()
    assert base64.b64decode(arrives(child, server, basic)[6:]).decode() == f"me:{VALUE}"


def test_a_copy_has_its_own_authority_under_the_root_that_running_programs_trust(
    open_proxy, server, restore
):
    def issuer(proxy):
        with tunnel(proxy, "api.test", server.port) as sock:
            return x509.load_der_x509_certificate(sock.getpeercert(binary_form=True)).issuer

    parent = open_proxy(server)
    copy = restore(parent, True)
    assert copy.trust == parent.trust
    assert issuer(copy) != issuer(parent)


def test_secrets_are_read_afresh_and_follow_the_policy_of_the_day(
    open_proxy, server, restore, monkeypatch
):
    parent = open_proxy(server, secret={})
    token = parent.env["TOKEN"]
    assert leaks(json.dumps(parent.notes()).encode()) == []
    monkeypatch.setenv("REAL_TOKEN", "rotated")
    moved = restore(parent, False)
    assert (moved.env["TOKEN"], arrives(moved, server, token)) == (token, "rotated")
    revoked = restore(parent, False, secret=None)
    assert ("TOKEN" in revoked.env, arrives(revoked, server, token)) == (False, token)
    granted = restore(revoked, False)
    assert arrives(granted, server, granted.env["TOKEN"]) == "rotated"


@pytest.mark.parametrize("limit", [{"max_connections": 1}, {"max_egress_mb": 1}])
def test_a_move_keeps_what_was_used_and_a_copy_starts_anew(open_proxy, plain, limit):
    request = f"GET http://api.test:{plain.port}/ HTTP/1.0\r\n\r\n".encode()
    plain.routes["/"] = reply(body := bytes(600 << 10))
    parent = open_proxy(plain, **limit)
    assert say(parent, request).endswith(body)
    until(lambda: parent.decisions[0].bytes_received > len(body))
    moved, copy = (
        open_proxy(plain, **limit, inherited=parent.notes(), copy=copy) for copy in (False, True)
    )
    assert (moved.decisions, copy.decisions) == (parent.decisions, [])
    assert say(copy, request).endswith(body)
    assert not say(moved, request).endswith(body)


def test_a_long_line_of_copies_keeps_the_first_placeholder_and_the_latest(
    open_proxy, server, restore, monkeypatch
):
    monkeypatch.setattr(keyring, "MAX_GENERATIONS", 3)
    line = [open_proxy(server, secret={})]
    for _ in range(4):
        line.append(restore(line[-1], True))
    honoured = [arrives(line[-1], server, each.env["TOKEN"]) == VALUE for each in line]
    assert honoured == [True, False, False, True, True]


def test_notes_of_a_later_release_are_refused_without_being_shown(open_proxy):
    notes = open_proxy().notes() | {"version": 2}
    with pytest.raises(ConfigError, match="upgrade it") as caught:
        open_proxy(inherited=notes)
    assert "KEY" not in str(caught.value)
