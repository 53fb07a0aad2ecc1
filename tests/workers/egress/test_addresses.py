"""The decision alone: the resolver is a stand-in, and no connection is tried."""

import socket
from ipaddress import IPv4Address
from types import SimpleNamespace

import psutil
import pytest

from goldcage_workers.egress.addresses import checked
from goldcage_workers.egress.refusals import Refusal

PUBLIC = "93.184.216.34"
INSIDE_V4 = [
    *("127.0.0.1", "127.9.9.9", "0.0.0.0", "10.0.0.1", "172.16.0.1", "192.168.1.1", "100.64.0.1"),
    *("169.254.169.254", "169.254.170.2", "100.100.100.200", "192.0.0.192", "168.63.129.16"),
    *("198.18.0.1", "192.0.2.1", "224.0.0.1", "240.0.0.1", "255.255.255.255"),
]
INSIDE_V6 = [
    *("::", "::1", "fe80::1", "fe80::1%eth0", "fec0::1", "fc00::1", "fd00:ec2::254", "ff0e::1"),
    *("64:ff9b:1::a00:1", "2002:7f00:1::", "2001::1", "2001:db8::1", "3fff::1", "::ffff:0:a00:1"),
]


def decide(*answers, listed=("api.test",), host="api.test", port=443):
    return [str(each) for each in checked(listed, host, port, lambda _: answers)]


@pytest.mark.parametrize("wrapping", ["", "::ffff:", "64:ff9b::", "::"])
def test_no_form_of_an_inside_ipv4_address_passes(wrapping):
    for address in INSIDE_V4:
        with pytest.raises(Refusal, match="not public") as refusal:
            decide(wrapping + address)
        assert address not in refusal.value.reason


@pytest.mark.parametrize("address", INSIDE_V6)
def test_no_inside_ipv6_address_passes(address):
    with pytest.raises(Refusal, match="not public"):
        decide(address)


def test_only_the_public_answers_are_used():
    nat64 = f"64:ff9b::{int(IPv4Address(PUBLIC)) >> 16:x}:{int(IPv4Address(PUBLIC)) & 0xFFFF:x}"
    answers = "10.0.0.1", PUBLIC, "::1", "2606:2800::1", PUBLIC, nat64
    assert decide(*answers) == [PUBLIC, "2606:2800::1", nat64]


@pytest.mark.parametrize(
    "answer", [PUBLIC, f"::ffff:{PUBLIC}", f"64:ff9b::{PUBLIC}", "2606:2800::1"]
)
def test_a_public_address_of_the_workers_own_must_be_listed(monkeypatch, answer):
    cards = {
        "eth0": [
            SimpleNamespace(family=socket.AF_PACKET, address="02:00:00:00:00:01"),
            SimpleNamespace(family=socket.AF_INET, address=PUBLIC),
            SimpleNamespace(family=socket.AF_INET6, address="2606:2800::1"),
            SimpleNamespace(family=socket.AF_INET6, address="fe80::1%eth0"),
        ]
    }
    monkeypatch.setattr(psutil, "net_if_addrs", lambda: cards)
    with pytest.raises(Refusal, match="the worker's own"):
        decide(answer)
    assert decide(answer, "2606:2800::2") == ["2606:2800::2"]
    assert decide(answer, listed=("api.test", f"[{answer}]" if ":" in answer else answer))


def test_listing_an_address_opens_that_address_and_port_alone():
    listed = "api.test", "api.test:8443", "10.0.0.1:8443"
    assert decide("10.0.0.2", "::ffff:10.0.0.1", listed=listed, port=8443) == ["10.0.0.1"]
    assert decide(listed=listed, host="10.0.0.1", port=8443) == ["10.0.0.1"]
    for answer, port in ("10.0.0.1", 443), ("10.0.0.2", 8443), ("64:ff9b::10.0.0.1", 8443):
        with pytest.raises(Refusal, match="not public"):
            decide(answer, listed=listed, port=port)


@pytest.mark.parametrize(
    ("host", "port"), [("other.test", 443), ("data.api.test", 443), ("api.test", 22), (PUBLIC, 443)]
)
def test_an_unlisted_name_is_not_even_looked_up(host, port):
    with pytest.raises(Refusal, match="not among the profile's hosts"):
        checked(["api.test"], host, port, pytest.fail)


def test_a_name_that_does_not_resolve_is_not_the_policys_refusal():
    def unknown(_):
        raise OSError

    with pytest.raises(Refusal, match="could not be resolved") as refusal:
        checked(["api.test"], "api.test", 443, unknown)
    assert refusal.value.allowed
