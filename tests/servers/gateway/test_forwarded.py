"""Whose address a request has, behind a proxy. No address here is connected to."""

import secrets

import pytest
from hypothesis import given
from hypothesis import strategies as st

from goldcage_core.errors import ConfigError
from goldcage_servers.gateway.auth_middleware import GUESSES
from goldcage_servers.gateway.forwarded import Proxies
from goldcage_servers.gateway.settings import BURST, GatewaySettings
from tests.support.gateway import Gateway


def client_of(peer, *forwarded, **settings):
    scope = {"client": (peer, 1), "headers": [(b"x-forwarded-for", each) for each in forwarded]}
    Proxies(GatewaySettings(**settings)).resolve(scope)
    return scope["client"][0]


@pytest.mark.parametrize("proxies", ["*", "0.0.0.0/0", "10.0.0.0/8, ::1", "10.0.0.1"])
@given(forged=st.lists(st.binary() | st.sampled_from([b"192.0.2.9", b"10.0.0.1", b"::1"])))
def test_nothing_that_the_caller_sent_is_believed(proxies, forged):
    for headers in ([*forged, b"10.0.0.7"], [b", ".join([*forged, b"10.0.0.7"])]):
        assert client_of("10.0.0.1", *headers, proxies=proxies) == "10.0.0.7"


@pytest.mark.parametrize(
    ("peer", "forwarded", "hops", "believed"),
    [
        ("192.0.2.1", b"192.0.2.9", 1, "192.0.2.1"),
        ("::ffff:10.0.0.1", b"192.0.2.9:4711", 1, "192.0.2.9"),
        ("10.0.0.1", b"[2001:DB8::1]:4711", 1, "2001:db8::1"),
        ("10.0.0.1", b"192.0.2.9, unknown", 1, "10.0.0.1"),
        ("10.0.0.1", b"10.6.6.6, 10.0.0.7, 10.0.0.2", 2, "10.0.0.7"),
        ("10.0.0.1", b"10.6.6.6, 192.0.2.9", 2, "192.0.2.9"),
    ],
)
def test_only_a_named_proxy_is_believed(peer, forwarded, hops, believed):
    assert client_of(peer, forwarded, proxies="10.0.0.0/8", proxy_hops=hops) == believed


def test_a_proxy_that_could_never_match_is_refused(monkeypatch):
    monkeypatch.setenv("GOLDCAGE_GATEWAY_PROXIES", "10.0.0.1, nginx")
    with pytest.raises(ConfigError, match="'nginx'"):
        GatewaySettings.load()


def test_a_forged_address_does_not_evade_the_limit_on_wrong_keys(site):
    def guess(forwarded):
        key = f"Bearer gck_{'0' * 12}_{secrets.token_hex(24)}"
        headers = {"Authorization": key, "X-Forwarded-For": forwarded, "X-Forwarded-Proto": "https"}
        return client.get("/v1/whoami", headers=headers).status_code

    with Gateway(site.fleet, proxies="*") as gateway:
        client, tries = gateway.http(), range(20 * GUESSES * BURST)
        assert 429 in (guess(f"2001:db8::{each:x}, 192.0.2.1") for each in tries)
        assert guess("192.0.2.2") == 401
        behind_tls = {"X-Forwarded-Proto": "http, https"}
        signed_in = gateway.http(site.key()).post("/v1/sign-in", headers=behind_tls)
        assert "Secure" in signed_in.headers["set-cookie"]
