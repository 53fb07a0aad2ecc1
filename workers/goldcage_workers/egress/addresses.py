"""Where a name leads, and whether an action may go there."""

import socket
from collections.abc import Callable, Sequence
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

from goldcage._policy import hosts
from goldcage_workers.egress.refusals import Failure, Refusal

Address = IPv4Address | IPv6Address
Resolver = Callable[[str], Sequence[str]]

MAX_ADDRESSES = 8

_NAT64 = ip_network("64:ff9b::/96")
_UNICAST = ip_network("2000::/3")
# What `is_global` lets through on some or all Python versions.
_NOT_PUBLIC = tuple(
    ip_network(network)
    for network in (
        "168.63.129.16/32",  # Azure's host services
        "192.0.0.0/24",  # protocol assignments
        "192.88.99.0/24",  # 6to4 relays
        "224.0.0.0/3",  # multicast and reserved
        "2001::/23",  # protocol assignments, Teredo among them
        "2002::/16",  # 6to4, which wraps any IPv4 address
        "3fff::/20",  # documentation
    )
)


def resolve(name: str) -> list[str]:
    found = socket.getaddrinfo(name, None, type=socket.SOCK_STREAM)
    return [str(each[4][0]) for each in found]


def is_public(address: Address) -> bool:
    if address in _NAT64:
        return is_public(IPv4Address(address.packed[-4:]))
    if address.version == 6 and address not in _UNICAST:
        return False
    return address.is_global and not any(address in network for network in _NOT_PUBLIC)


def checked(listed: Sequence[str], host: str, port: int, resolver: Resolver) -> list[Address]:
    """The addresses at which `host` may be reached. Connect to these, never to the name."""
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
        _unmapped(address)
        for address in dict.fromkeys(found)
        if is_public(_unmapped(address))
        or any(hosts.allows(listed, str(form), port) for form in (address, _unmapped(address)))
    ]
    if not usable:
        raise Refusal(
            "the name leads to an address that is not public; "
            "the profile's hosts would have to list that very address too"
        )
    return usable[:MAX_ADDRESSES]


def _unmapped(address: Address) -> Address:
    return (address.ipv4_mapped or address) if isinstance(address, IPv6Address) else address
