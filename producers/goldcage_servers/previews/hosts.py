"""Tells a request for an address from one for the API, by its host."""

from collections.abc import Iterable

from goldcage_core.ledger.access.addresses import LABEL


def hosts_of(headers: Iterable[tuple[bytes, bytes]]) -> list[str]:
    """Gives the name in each Host header, in lower case and without its port."""
    given = (value.decode("latin-1").lower() for name, value in headers if name == b"host")
    return [host.partition(":")[0].strip().rstrip(".") for host in given]


def names_an_address(hosts: Iterable[str]) -> bool:
    """Whether any could be an address's host, or lie under one, whatever this gateway's domain."""
    return any(LABEL.search(host) for host in hosts)
