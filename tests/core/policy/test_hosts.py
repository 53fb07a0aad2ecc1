"""Host patterns, at the decision. Nothing here connects to anything."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from goldcage_core.policy.hosts import allows, canonical, check_pattern

PATTERNS = ("api.example.com", "*.example.org", "db.example.net:5432", "192.0.2.1", "[::1]:8443")


@pytest.mark.parametrize(
    ("host", "port", "allowed"),
    [
        ("api.example.com", 443, True),
        ("API.Example.com.", 80, True),
        ("a.b.example.org", 443, True),
        ("db.example.net", 5432, True),
        ("192.0.2.1", 443, True),
        ("[0:0::1]", 8443, True),
        ("::1", 8443, True),
        ("api.example.com", 22, False),
        ("db.example.net", 443, False),
        ("example.org", 443, False),
        (".example.org", 443, False),
        ("*.example.org", 443, False),
        ("notexample.org", 443, False),
        ("x.api.example.com", 443, False),
        ("api.example.com.example.net", 443, False),
        ("example.net/.example.org", 443, False),
        ("example.net\0.example.org", 443, False),
        ("api.example.com\n", 443, False),
        ("\u212a.example.org", 443, False),
        ("192.0.513", 443, False),
        ("::ffff:192.0.2.1", 443, False),
        ("::1%lo", 8443, False),
    ],
)
def test_only_the_listed_hosts_and_ports_are_allowed(host, port, allowed):
    assert allows(PATTERNS, host, port) is allowed


@pytest.mark.parametrize(
    "pattern",
    ["*", "", "*.*.com", "a*.com", "*.2.1", "*.192.0.2.1", "https://a.com", "10.0.0.0/8", "a.com:0",
     "a.com:65536", "a.com:", "::1", "127.1", "0x7f000001", "bücher.example", "a..com", "u@a.com"],
)  # fmt: skip
def test_what_is_not_a_host_is_refused(pattern):
    with pytest.raises(ValueError, match=r"not a host|port is from|xn--"):
        check_pattern(pattern)


@given(st.text("aZ1.*:[]- x0", max_size=12))
def test_each_host_and_pattern_has_one_spelling(text):
    if name := canonical(text):
        assert canonical(name) == name
    try:
        pattern = check_pattern(text)
    except ValueError:
        return
    assert check_pattern(pattern) == pattern
