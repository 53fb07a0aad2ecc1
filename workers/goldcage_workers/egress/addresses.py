"""Resolves a host's name, and decides whether an action may connect to its addresses."""

import socket
from collections.abc import Callable, Sequence
from ipaddress import ip_address

from goldcage_core.policy import hosts
from goldcage_core.policy.public import Address, is_public, unmapped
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
    try:
        found = [ip_address(host)]
    except ValueError:
        try:
            found = [ip_address(each) for each in resolver(host)]
        except (OSError, ValueError):
            found = []
    if not found:
        raise Failure("the host's name could not be resolved")
    usable = [
        unmapped(address)
        for address in dict.fromkeys(found)
        if is_public(unmapped(address))
        or any(hosts.allows(listed, str(form), port) for form in (address, unmapped(address)))
    ]
    if not usable:
        raise Refusal(
            "the name leads to an address that is not public; "
            "the profile's hosts would have to list that very address too"
        )
    return usable[:MAX_ADDRESSES]
