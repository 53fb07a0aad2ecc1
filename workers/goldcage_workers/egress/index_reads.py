"""Sends a read on to a package index, and decides what the action is shown of the reply."""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from ipaddress import ip_address

import h11

from goldcage_core.errors import ConfigError
from goldcage_core.policy import hosts, packages
from goldcage_core.policy.public import Address, is_public, unmapped
from goldcage_workers.egress import addresses, replies, requests
from goldcage_workers.egress.packages import Read, Url
from goldcage_workers.egress.refusals import Failure, Refusal
from goldcage_workers.egress.requests import Headers
from goldcage_workers.egress.upstream import Shared, Way

_PASSED = {b"accept", b"user-agent", b"cache-control"}
_CONDITIONS = {b"if-none-match", b"if-modified-since"}
_RANGES = {b"range", b"if-range"}
_ONE_RANGE = re.compile(rb"bytes=\d{0,12}-\d{0,12}")
_REDIRECTS = (301, 302, 303, 307, 308)
_INWARD = (
    "the index points to an address that is not public; "
    "the worker's [egress] package_files would have to name it"
)


def only_reads(request: h11.Request) -> bool:
    return request.method in (b"GET", b"HEAD") and not requests.may_hide_a_request(request)


def way_for(read: Read) -> Way:
    root, url = read.root, read.url
    way = Way(url.place, url.secure, packages.reason(root.manager), root.verifying)
    try:
        proxy = root.source.proxy_for(url.scheme, url.place.host)
    except ConfigError:
        raise Failure("the worker's proxy for this host has no valid address") from None
    return way._replace(proxy=Url.of(proxy.url).place, login=proxy.login) if proxy else way


def locate(shared: Shared, read: Read, way: Way) -> list[Address]:
    """Returns the addresses to connect to. Only what the operator set up may be internal."""
    place, home = way.place, read.root.url.place
    named = hosts.allows(shared.packages.hosts, *place)
    if way.proxy:
        if not named and _plainly_inward(place.host):
            raise Refusal(_INWARD)
        return addresses.found(way.proxy.host, shared.resolver)
    if named:
        return addresses.found(place.host, shared.resolver)
    listed = [hosts.pattern_for(*place)] if not _plainly_inward(place.host) else []
    if place.port in (home.port, *hosts.WEB_PORTS):
        # One internal server often has a name for its pages and another for its files.
        with suppress(Failure):
            beside = addresses.found(home.host, shared.resolver)
            listed += [hosts.pattern_for(str(each), place.port) for each in beside]
    try:
        return addresses.checked(listed, *place, shared.resolver)
    except Failure:
        raise
    except Refusal:
        raise Refusal(_INWARD) from None


def onward(shared: Shared, read: Read, request: h11.Request) -> h11.Request:
    """Writes the request afresh. It keeps no header that could make it more than a read."""
    searched = read.root.blanker or shared.keyring.blanker
    # An echo that is fetched a few bytes at a time could not be recognised.
    passed = _PASSED if searched else _PASSED | _RANGES
    # A page that the client kept from an earlier attempt must still be seen here, for its links.
    passed = passed - _RANGES if read.shows_links else passed | _CONDITIONS
    given = [(name, value) for name, value in request.headers if name in passed]
    if not read.at_home:  # Whoever can publish a package may be behind that host.
        given = [each for each in given if each[0] == b"range" and _ONE_RANGE.fullmatch(each[1])]
        given = [*given[:1], (b"user-agent", b"goldcage")]
    packed = b"gzip" in b",".join(requests.tokens(request, b"accept-encoding"))
    headers: Headers = [
        (b"Host", read.url.text.split("/")[2].encode()),
        *((name.title(), value) for name, value in given),
        (b"Accept-Encoding", b"gzip" if packed else b"identity"),
    ]
    if read.root.login and read.at_home:
        headers.append((b"Authorization", read.root.login.header))
    return h11.Request(method=request.method, target=read.url.path, headers=headers)


def shown(
    shared: Shared, read: Read, method: bytes, reply: h11.Response, body: Iterable[bytes]
) -> tuple[h11.Response, Iterable[bytes]]:
    """Returns the head and body that the action gets, and allows what they point to."""
    headers = requests.without(reply.headers.raw_items(), b"set-cookie", b"www-authenticate")
    if reply.status_code in _REDIRECTS and (location := dict(reply.headers).get(b"location")):
        whole = shared.packages.follow(read, location)
        headers = [*requests.without(headers, b"location"), (b"Location", whole)]
    reply = h11.Response(status_code=reply.status_code, reason=reply.reason, headers=headers)
    spend = shared.tally.spend
    for blanker in filter(None, (read.root.blanker, shared.keyring.blanker)):
        reply, body = replies.shown(reply, method, body, blanker, spend)
    if method == b"GET" and (scanner := shared.packages.scanner(read, reply)):
        body = _watched(
            body,
            lambda pieces: replies.plain(reply, pieces, spend),
            lambda text: shared.packages.learn(read, scanner.feed(text)),
        )
    return replies.shown(reply, method, body, None, spend)


def _watched(
    body: Iterable[bytes],
    unpack: Callable[[Iterable[bytes]], Iterable[bytes]],
    see: Callable[[bytes], None],
) -> Iterator[bytes]:
    """Yields each piece as it came, but only once all of its text has been seen."""
    held: list[bytes] = []

    def taken() -> Iterator[bytes]:
        for piece in body:
            held.append(piece)
            yield piece

    for text in unpack(taken()):
        see(text)
        yield from held[:-1]
        del held[:-1]
    yield from held


def _plainly_inward(host: str) -> bool:
    try:
        return not is_public(unmapped(ip_address(host)))
    except ValueError:
        return "." not in host or host.endswith(".localhost")
