"""Reads where an action's request is meant for, and writes it afresh so it has one meaning."""

import re
from typing import NamedTuple

import h11

from goldcage_core.policy import hosts
from goldcage_workers.egress.refusals import Refusal

Headers = list[tuple[bytes, bytes]]

MAX_HEAD_BYTES = 1 << 16
MAX_HEADERS = 200
TOO_LARGE = "the request's headers are over 64 KiB, or more than 200"

_AUTHORITY = re.compile(rb"(\[[0-9A-Fa-f:.]+\]|[A-Za-z0-9_.-]+)(?::([0-9]{1,5}))?")
_URL = re.compile(rb"(https?)://([^/?#]*)([^#]*)(?:#.*)?", re.IGNORECASE)
_FRAMING = (b"content-length", b"transfer-encoding")
_ONE_HOP = {
    *_FRAMING,
    *(b"connection", b"keep-alive", b"te", b"trailer", b"upgrade", b"http2-settings"),
    *(b"proxy-connection", b"proxy-authorization", b"proxy-authenticate", b"alt-svc"),
}
# Some servers and their front ends let these override Host.
_OTHER_HOSTS = {b"forwarded", b"x-forwarded-host", b"x-host", b"x-http-host-override"}


class Place(NamedTuple):
    """The host and port that a request is meant for."""

    host: str
    """In its canonical spelling, and so printable and bounded."""
    port: int


def place_in(authority: bytes, default_port: int = 0) -> Place:
    if found := _AUTHORITY.fullmatch(authority):
        host, port = hosts.canonical(found[1].decode()), int(found[2] or default_port)
        if host and 0 < port < 65536:
            return Place(host, port)
    raise Refusal("the request does not name a valid host and port", 400)


def split_url(target: bytes) -> tuple[Place, bool, bytes]:
    """Returns a URL's place, whether it is to be reached over TLS, and its path."""
    found = _URL.fullmatch(target)
    if not found:
        raise Refusal("this is a proxy; ask it for a whole http:// or https:// URL", 400)
    secure, path = found[1].lower() == b"https", found[3]
    place = place_in(found[2], _usual_port(secure))
    return place, secure, path if path.startswith(b"/") else b"/" + path


def check_form(request: h11.Request) -> None:
    """Refuses what h11 accepts but two servers might read differently."""
    names = [name for name, _ in request.headers]
    size = len(request.target) + sum(len(name) + len(value) for name, value in request.headers)
    if size + len(request.method) > MAX_HEAD_BYTES or len(names) > MAX_HEADERS:
        raise Refusal(TOO_LARGE, 431)
    if request.http_version not in (b"1.0", b"1.1"):
        raise Refusal("only HTTP/1.0 and HTTP/1.1 pass the proxy", 505)
    lengths = [name for name in names if name.replace(b"_", b"-") in _FRAMING]
    old_and_chunked = request.http_version == b"1.0" and b"transfer-encoding" in names
    if len(lengths) > 1 or old_and_chunked or any(b"_" in name for name in lengths):
        raise Refusal("the request's length is ambiguous", 400)


def check_host(request: h11.Request, place: Place) -> None:
    named = dict(request.headers).get(b"host")
    # Some clients leave the port out. It is the name that chooses among a server's sites.
    if named is not None and place_in(named, place.port) != place:
        raise Refusal("the Host header is not the host that the request was sent to")


def onward_headers(request: h11.Request, place: Place, secure: bool) -> Headers:
    """Returns the headers that the server is sent, before any secret is put in."""
    usual_port = _usual_port(secure)
    given = dict(request.headers)
    check_host(request, place)
    if request.method.upper() in (b"CONNECT", b"TRACE", b"TRACK"):
        raise Refusal("this method does not pass the proxy", 405)
    if b"websocket" in tokens(request, b"upgrade"):
        raise Refusal("WebSockets do not pass the proxy", 501)
    host = hosts.pattern_for(place.host, None if place.port == usual_port else place.port)
    return [
        (b"Host", host.encode()),
        *without(end_to_end(request), b"host", b"expect", *_OTHER_HOSTS),
        *((name.title(), given[name]) for name in _FRAMING if name in given),
    ]


def may_hide_a_request(request: h11.Request) -> bool:
    """Says whether a request has a body where servers expect none.

    They might read that body as the next request.
    """
    sized = any(name in _FRAMING and value != b"0" for name, value in request.headers)
    return sized and request.method not in (b"POST", b"PUT", b"PATCH")


def end_to_end(message: h11.Request | h11.Response) -> Headers:
    return without(message.headers.raw_items(), *_ONE_HOP, *tokens(message, b"connection"))


def without(headers: Headers, *names: bytes) -> Headers:
    unwanted = set(map(_folded, names))
    return [(name, value) for name, value in headers if _folded(name) not in unwanted]


def tokens(message: h11.Request | h11.Response, header: bytes) -> list[bytes]:
    values = b",".join(value for name, value in message.headers if name == header)
    return [token for each in values.lower().split(b",") if (token := each.strip())]


def _folded(name: bytes) -> bytes:
    """CGI and WSGI servers read `X_Forwarded_Host` as `X-Forwarded-Host`."""
    return name.lower().replace(b"_", b"-")


def _usual_port(secure: bool) -> int:
    return 443 if secure else 80
