"""Resolves a host's name, and decides whether an action may connect to its addresses."""

import socket
from collections.abc import Callable, Sequence
from contextlib import suppress
from ipaddress import ip_address

import psutil

from goldcage_core.policy import hosts
from goldcage_core.policy.public import Address, is_public, translated, unmapped
from goldcage_workers.egress.refusals import Failure, Refusal

Resolver = Callable[[str], Sequence[str]]

MAX_ADDRESSES = 8


def resolve(name: str) -> list[str]:
    found = socket.getaddrinfo(name, None, type=socket.SOCK_STREAM)
    return [str(each[4][0]) for each in found]


def checked(listed: Sequence[str], host: str, port: int, resolver: Resolver) -> list[Address]:
    """Returns the addresses at which `host` may be reached. Connect to these, never to the name."""
    # The list comes first: even looking a name up would carry it to someone's name server.
    if not hosts.allows(listed, host, port):
        raise Refusal("this host and port are not among the profile's hosts")
    resolved = _resolved(host, resolver)
    own = _own_addresses()
    usable = [
        unmapped(address)
        for address in resolved
        if (is_public(unmapped(address)) and translated(unmapped(address)) not in own)
        or any(hosts.allows(listed, str(form), port) for form in (address, unmapped(address)))
    ]
    if not usable:
        raise Refusal(
            "the name leads to an address that is not public, or is the worker's own; "
            "the profile's hosts would have to list that very address too"
        )
    return usable[:MAX_ADDRESSES]


def found(host: str, resolver: Resolver) -> list[Address]:
    """Returns the addresses of a host that the worker's operator chose, whatever they are."""
    return [*map(unmapped, _resolved(host, resolver))][:MAX_ADDRESSES]


def _resolved(host: str, resolver: Resolver) -> list[Address]:
    with suppress(ValueError):
        return [ip_address(host)]
    with suppress(OSError, ValueError):
        if resolved := [*dict.fromkeys(map(ip_address, resolver(host)))]:
            return resolved
    raise Failure("the host's name could not be resolved")


def _own_addresses() -> set[Address]:
    """This host's addresses. A connection to one never meets the firewall round the host."""
    return {
        ip_address(each.address.partition("%")[0])
        for card in psutil.net_if_addrs().values()
        for each in card
        if each.family in (socket.AF_INET, socket.AF_INET6)
    }
