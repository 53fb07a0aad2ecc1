"""Rewrites the headers that pass between a visitor and a sandbox's server.

The server is shown a browser on its own machine, which every development server accepts. The
visitor is sent nothing that reaches past the address's own origin.
"""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

Header = tuple[bytes, bytes]

_HOP_BY_HOP = frozenset(
    b"connection keep-alive proxy-connection proxy-authenticate proxy-authorization "
    b"te trailer transfer-encoding upgrade http2-settings".split()
)
# What proxies add says where the fleet is and who visits, and what a visitor adds is a lie.
_NOT_FOR_SERVERS = re.compile(
    rb"host|expect|content-length|proxy|via|forwarded|x-real-ip|true-client-ip"
    rb"|(x-forwarded|x-original|x-amzn|x-envoy|x-goog|cf)-.*"
)
# These act on the whole domain, outlast the address, or give orders to a proxy in front.
_NOT_FOR_VISITORS = re.compile(
    rb"date|set-cookie2|clear-site-data|alt-svc|strict-transport-security|nel"
    rb"|(x-accel|x-envoy|x-reproxy)-.*|x-sendfile.*|x-lighttpd-.*"
    rb"|surrogate-control|.*cdn-cache-control"
)
_OUR_SECRET = re.compile(rb"(gc[ks]_[0-9a-f]{12}_|e2b_[0-9a-f]{12})[0-9a-f]{48}")
_ORIGIN = re.compile(rb"((?:https?|wss?):)?//([^/?#]*)(.*)", re.IGNORECASE | re.DOTALL)
_ABOUT_SHARING = (b"public", b"private", b"s-maxage")
_LOOPBACK = (b"localhost", b"127.0.0.1", b"0.0.0.0", b"[::1]")

IMPOSED = {
    # With `no-referrer`, a page's own forms would be sent with `Origin: null`, and be refused.
    b"referrer-policy": b"same-origin",
    b"origin-agent-cluster": b"?1",  # So that `document.domain` cannot join two addresses.
    b"x-robots-tag": b"noindex, nofollow",
    b"x-accel-buffering": b"no",
}


class Ends(NamedTuple):
    """The two names of one server."""

    scheme: bytes
    host: bytes
    """The address's, as the visitor wrote it, in lower case."""
    port: int
    """In the sandbox."""

    @property
    def local(self) -> bytes:
        return b"localhost:%d" % self.port

    def inward(self, url: bytes) -> bytes:
        found = _ORIGIN.fullmatch(url)
        own = found and found[2].lower() == self.host
        return b"http://" + self.local + found[3] if found and own else url

    def outward(self, url: bytes) -> bytes:
        found, places = _ORIGIN.fullmatch(url), [b"%s:%d" % (it, self.port) for it in _LOOPBACK]
        own = found and found[2].lower() in (*places, *(_LOOPBACK if self.port == 80 else ()))
        return b"%s://%s%s" % (self.scheme, self.host, found[3]) if found and own else url


def for_server(headers: Iterable[Header], ends: Ends) -> list[Header]:
    """Gives a request's headers, but for those of its framing. Names are in lower case."""
    kept = [(b"host", ends.local)]
    for name, value in _end_to_end(headers):
        # Many servers read `_` in a name as `-`.
        if _NOT_FOR_SERVERS.fullmatch(name.replace(b"_", b"-")):
            continue
        if name == b"cookie":
            crumbs = (each for each in value.split(b";") if not _OUR_SECRET.search(each))
            if others := b";".join(crumbs).strip():
                kept.append((name, others))
        elif name in (b"origin", b"referer"):
            kept.append((name, ends.inward(value)))
        elif not (name == b"authorization" and _OUR_SECRET.search(value)):
            kept.append((name, value))
    return kept


def for_visitor(headers: Iterable[Header], ends: Ends) -> list[Header]:
    """Gives an answer's headers, but for those of its framing. Names are in lower case."""
    kept, caching = [], [b"private"]  # A shared cache would go on serving an expired address.
    for name, value in _end_to_end(headers):
        if name in IMPOSED or name == b"content-length" or _NOT_FOR_VISITORS.fullmatch(name):
            continue
        if name == b"cache-control":
            caching += (each for each in _listed(value) if not each.startswith(_ABOUT_SHARING))
        elif name == b"set-cookie":
            kept.append((name, _for_this_host(value)))
        elif name in (b"location", b"content-location", b"access-control-allow-origin"):
            kept.append((name, ends.outward(value)))
        else:
            kept.append((name, value))
    return [*kept, (b"cache-control", b", ".join(caching)), *IMPOSED.items()]


def _for_this_host(cookie: bytes) -> bytes:
    pair, *attributes = cookie.split(b";")
    kept = (each for each in attributes if each.partition(b"=")[0].strip().lower() != b"domain")
    return b";".join((pair, *kept)).strip()


def _end_to_end(headers: Iterable[Header]) -> Iterator[Header]:
    given = list(headers)
    named = {each for name, value in given if name == b"connection" for each in _listed(value)}
    return (each for each in given if each[0] not in _HOP_BY_HOP and each[0] not in named)


def _listed(value: bytes) -> Iterator[bytes]:
    return filter(None, (each.strip() for each in value.lower().split(b",")))
