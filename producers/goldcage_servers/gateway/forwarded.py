"""Finds a request's address and scheme behind a proxy, from only what that proxy added.

uvicorn's own way passes over every address in a trusted range, and so reaches what a caller in
that range wrote for itself.
"""

import re
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address, ip_address

from starlette.types import Scope

from goldcage_servers.gateway.settings import GatewaySettings, networks

_WITH_PORT = re.compile(r"\[(.*)\](?::\d+)?|([\d.]+):\d+")


class Proxies:
    """The proxies that may stand before a gateway."""

    def __init__(self, options: GatewaySettings) -> None:
        self._networks, self._hops = networks(options.proxies), options.proxy_hops

    def resolve(self, scope: Scope) -> None:
        """Sets the scope's `client` and `scheme` to the caller's own."""
        addresses, schemes = (
            _listed(scope, b"x-forwarded-for"),
            _listed(scope, b"x-forwarded-proto"),
        )
        if not (addresses or schemes) or not self._has(_address((scope.get("client") or [""])[0])):
            return
        if schemes and schemes[-1] in ("http", "https"):
            scope["scheme"] = schemes[-1]
        for text in reversed(addresses[-self._hops :]):
            if address := _address(text):
                scope["client"] = str(address), 0
            if not self._has(address):
                return

    def _has(self, address: IPv4Address | IPv6Address | None) -> bool:
        return address is not None and any(address in each for each in self._networks)


def _listed(scope: Scope, name: bytes) -> list[str]:
    lines = (value.decode("latin-1") for header, value in scope["headers"] if header == name)
    return [each.strip().lower() for line in lines for each in line.split(",")]


def _address(text: str) -> IPv4Address | IPv6Address | None:
    with suppress(ValueError):
        found = _WITH_PORT.fullmatch(text)
        address = ip_address((found[1] or found[2] or "") if found else text)
        return (address.ipv4_mapped if isinstance(address, IPv6Address) else None) or address
    return None
