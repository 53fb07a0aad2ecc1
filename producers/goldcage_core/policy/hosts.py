"""Host patterns: `name`, `*.name`, an address, each with an optional `:port`.

A pattern without a port means ports 80 and 443. A wildcard stands for one or more
labels, never for none, and never matches an address.
"""

import ipaddress
import re
from collections.abc import Collection, Iterable
from functools import lru_cache

from goldcage_core.explain import quote

WEB_PORTS = (80, 443)

_LABEL = re.compile(r"[a-z0-9_-]{1,63}")
_NUMBER = re.compile(r"[0-9]+|0x[0-9a-f]*")
_PATTERN = re.compile(r"(?P<host>\[[^\]]*:[^\]]*\]|[^:\[\]]+)(?::(?P<port>[0-9]{1,5}))?")


def canonical(host: str) -> str | None:
    """The one spelling of a name or an address, or None if `host` is neither."""
    if len(host) > 254 or not host.isascii() or "%" in host:
        return None
    try:
        if host.startswith("[") and host.endswith("]"):
            return str(ipaddress.IPv6Address(host[1:-1]))
        return str(ipaddress.ip_address(host))
    except ValueError:
        labels = host.lower().removesuffix(".").split(".")
    # Resolvers read 127.1 and 0x7f000001 as addresses, so they must not pass as names.
    if _NUMBER.fullmatch(labels[-1]) or not all(map(_LABEL.fullmatch, labels)):
        return None
    return ".".join(labels)


def pattern_for(host: str, port: int | None) -> str:
    """The pattern that spells a canonical `host` and `port`."""
    name = f"[{host}]" if ":" in host else host
    return name if port is None else f"{name}:{port}"


def check_pattern(pattern: str) -> str:
    """The pattern in its one spelling. Raises `ValueError` with the mend."""
    return pattern_for(*_parse(pattern))


def allows(patterns: Iterable[str], host: str, port: int) -> bool:
    """Whether one of `patterns` grants this host and port. `host` may be hostile."""
    name = canonical(host)
    return name is not None and any(_grants(each, name, port) for each in patterns)


def overlaps(patterns: Iterable[str], other: str) -> bool:
    """Whether some host and port is granted both by one of `patterns` and by `other`."""
    return any(_reaches(each, other) or _reaches(other, each) for each in patterns)


def covers(patterns: Collection[str], others: Iterable[str]) -> bool:
    """Whether `patterns` grant every host and port that `others` do."""
    wanted = (place for other in set(others).difference(patterns) for place in _places(other))
    return all(any(_grants(each, *place) for each in patterns) for place in wanted)


def places(patterns: Iterable[str]) -> list[tuple[str, int]]:
    """Each name, wildcard or address in `patterns`, with each of its ports."""
    return list(dict.fromkeys(place for pattern in patterns for place in _places(pattern)))


def _reaches(pattern: str, other: str) -> bool:
    return any(_grants(pattern, *place) for place in _places(other))


def _places(pattern: str) -> list[tuple[str, int]]:
    """The pattern's name with each of its ports. A wildcard's `*` stands as one more label."""
    name, port = _parse(pattern)
    return [(name, each) for each in ((port,) if port else WEB_PORTS)]


def _grants(pattern: str, name: str, port: int) -> bool:
    wanted, wanted_port = _parse(pattern)
    if port not in ((wanted_port,) if wanted_port else WEB_PORTS):
        return False
    return name.endswith(wanted[1:]) if wanted.startswith("*.") else name == wanted


@lru_cache(maxsize=4096)
def _parse(pattern: str) -> tuple[str, int | None]:
    text = pattern.strip()
    if "/" in text:
        raise ValueError(f"{quote(pattern)} is not a host; leave out any scheme, path or range")
    if not text.isascii():
        raise ValueError(f"{quote(pattern)} is not ASCII; write the name in its xn-- form")
    if found := _PATTERN.fullmatch(text):
        port = int(found["port"]) if found["port"] else None
        if port is not None and not 0 < port < 65536:
            raise ValueError(f"{quote(pattern)}: a port is from 1 to 65535")
        wild = found["host"].startswith("*.")
        name = canonical(found["host"].removeprefix("*."))
        if name and not wild:
            return name, port
        if name and ":" not in name and not _NUMBER.fullmatch(name.rpartition(".")[2]):
            return f"*.{name}", port
    raise ValueError(
        f"{quote(pattern)} is not a host; write it like api.example.com, *.example.com, "
        "example.com:8443, 192.0.2.1 or [2001:db8::1]"
    )
