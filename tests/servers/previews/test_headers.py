"""What each side is told of the other, and what a server cannot do to a visitor by a header."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from goldcage_servers.previews.headers import Ends, for_server, for_visitor

ENDS = Ends(b"https", b"gca-1.example.net", 5173)
KEY = "gck_" + "a" * 12 + "_" + "b" * 48


def through(rewrite, *lines):
    headers = [tuple(line.encode().split(b": ", 1)) for line in lines]
    return [b": ".join(each).decode() for each in rewrite(headers, ENDS)]


def test_a_server_sees_a_browser_on_its_own_machine():
    assert through(
        for_server,
        "host: gca-1.example.net",
        "origin: https://GCA-1.example.net",
        "referer: https://gca-1.example.net/a?b",
        "authorization: Basic dTpw",
        "cookie: a=1; b=2",
    ) == [
        "host: localhost:5173",
        "origin: http://localhost:5173",
        "referer: http://localhost:5173/a?b",
        "authorization: Basic dTpw",
        "cookie: a=1; b=2",
    ]


@pytest.mark.parametrize(
    "origin", ["null", "https://gca-2.example.net", "https://gca-1.example.net.example.org"]
)
def test_another_origin_stays_foreign(origin):
    assert through(for_server, f"origin: {origin}")[1:] == [f"origin: {origin}"]


def test_nothing_of_the_way_or_of_our_keys_reaches_a_server():
    assert through(
        for_server,
        "connection: keep-alive, X-Private",
        "x-private: 1",
        "te: trailers",
        "upgrade: h2c",
        "proxy-authorization: Basic dTpw",
        "forwarded: for=192.0.2.1",
        "x-forwarded-for: 192.0.2.1",
        "x_forwarded_host: example.org",
        "x-amzn-oidc-accesstoken: t",
        f"authorization: Bearer {KEY}",
        f"cookie: goldcage={KEY.replace('gck', 'gcs')}; own=1",
    ) == ["host: localhost:5173", "cookie: own=1"]


@pytest.mark.parametrize(
    ("given", "wanted"),
    [
        ("http://localhost:5173/a?b#c", "https://gca-1.example.net/a?b#c"),
        ("//127.0.0.1:5173", "https://gca-1.example.net"),
        ("http://localhost:51730/", None),
        ("http://localhost:5173@example.org/", None),
        ("/login", None),
    ],
)
def test_a_redirect_to_the_server_itself_leads_to_the_address(given, wanted):
    assert through(for_visitor, f"location: {given}")[0] == f"location: {wanted or given}"


def test_a_server_gives_no_order_to_the_domain_or_to_a_proxy():
    ours = through(for_visitor)
    assert "referrer-policy: same-origin" in ours
    assert ours == through(
        for_visitor,
        'clear-site-data: "cookies"',
        "x-accel-redirect: /internal",
        'alt-svc: h2="example.org:443"',
        "referrer-policy: unsafe-url",
        "origin-agent-cluster: ?0",
        "cache-control: public, s-maxage=600",
        "cdn-cache-control: max-age=600",
        "connection: x-own",
        "x-own: 1",
        "transfer-encoding: chunked",
    )
    assert "cache-control: private, max-age=5" in through(for_visitor, "cache-control: max-age=5")


SPACE = st.text(" \t", max_size=2)
DOMAIN = st.tuples(
    SPACE,
    st.sampled_from(["domain", "Domain", "DOMAIN"]),
    SPACE,
    st.sampled_from(["", "=example.net", "= .example.net", '="example.net"']),
).map("".join)
OTHERS = [" Path=/", "Secure", " Expires=Wed, 21 Oct 2037 07:28:00 GMT", " SameSite=Lax"]


@given(st.lists(DOMAIN | st.sampled_from(OTHERS)))
def test_a_cookie_loses_its_domain_and_nothing_else(attributes):
    cookie = through(for_visitor, ";".join(["set-cookie: domain=1", *attributes]))[0]
    assert cookie.split(";") == ["set-cookie: domain=1", *filter(OTHERS.__contains__, attributes)]
