"""Makes one POST, to an address that has been checked, within one deadline.

HTTP clients time each read rather than the whole, and resolve names for themselves.
"""

import socket
import ssl
import string
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from email.utils import mktime_tz, parsedate_tz
from typing import Self
from urllib.parse import quote, urlsplit

import h11

from goldcage_core.errands import Crowded, Errand
from goldcage_core.policy import hosts
from goldcage_core.policy.public import Address
from goldcage_workers.egress import addresses, parsing
from goldcage_workers.egress.refusals import Failure, Refusal

MAX_REPLY = 64 << 10
"""Bytes of a reply's head. Its body is not read."""


class Undelivered(Exception):
    """A try that failed. Its words reach logs and the job, so they quote no URL or receiver."""

    def __init__(self, reason: str, *, final: bool = False, retry_after: float = 0) -> None:
        super().__init__(reason)
        self.final, self.retry_after = final, retry_after


@dataclass(frozen=True, repr=False)
class Destination:
    """The parts of a webhook's URL."""

    secure: bool
    host: str
    port: int
    target: str

    @classmethod
    def of(cls, url: str) -> Self:
        with suppress(ValueError):
            parts = urlsplit(url)
            host, secure = hosts.canonical(parts.hostname or ""), parts.scheme == "https"
            if host and parts.scheme in ("http", "https") and parts.username is None:
                port = (443 if secure else 80) if parts.port is None else parts.port
                target = (parts.path or "/") + (f"?{parts.query}" if parts.query else "")
                return cls(secure, host, port, quote(target, safe=string.punctuation))
        raise Undelivered("the webhook is not an http or https URL", final=True)

    @property
    def authority(self) -> str:
        usual = self.port == (443 if self.secure else 80)
        return hosts.pattern_for(self.host, None if usual else self.port)


def until(deadline: float, resolver: addresses.Resolver, tenant: str) -> addresses.Resolver:
    """Makes a resolver that gives up at `deadline`, which the host's own cannot be told to."""

    def resolve(name: str) -> Sequence[str]:
        with suppress(Crowded):
            errand = Errand(lambda: resolver(name), f"names of {tenant}", name)
            if errand.wait(deadline - time.monotonic()):
                return errand.result()
            errand.abandon()
        raise Undelivered("the receiver's name was not resolved in time")

    return resolve


def locate(to: Destination, listed: Sequence[str], resolver: addresses.Resolver) -> list[Address]:
    """Finds where `to` may be reached, by the same rule as an action's requests."""
    try:
        return addresses.checked(listed, to.host, to.port, resolver)
    except Failure:
        raise Undelivered("the receiver's name could not be resolved") from None
    except Refusal:
        if hosts.allows(listed, to.host, to.port):
            why = "the name leads to an address that is not public, and the policy does not list it"
        else:
            why = "the sender's policy does not allow this destination"
        raise Undelivered(why, final=True) from None


def post(
    to: Destination,
    found: Sequence[Address],
    headers: Mapping[str, str],
    body: bytes,
    *,
    tls: ssl.SSLContext,
    deadline: float,
) -> None:
    """Sends the request. Raises `Undelivered` unless 2xx comes before `deadline` (monotonic)."""
    http = parsing.connection(h11.CLIENT, MAX_REPLY)
    ours = {
        "host": to.authority,
        "user-agent": "goldcage",
        "connection": "close",
        "content-length": str(len(body)),
    }
    head = h11.Request(method="POST", target=to.target, headers=[*ours.items(), *headers.items()])
    try:
        with ExitStack() as stack:
            sock = stack.enter_context(_connect(found, to.port, deadline))
            if to.secure:
                sock.settimeout(_left(deadline))
                sock = stack.enter_context(tls.wrap_socket(sock, server_hostname=to.host))
            sock.settimeout(_left(deadline))
            sock.sendall(http.send(head) + http.send(h11.Data(body)))
            reply = _reply(sock, http, deadline)
    except TimeoutError:
        raise Undelivered("the receiver did not answer in time") from None
    except ssl.SSLCertVerificationError:
        raise Undelivered(
            "the receiver's certificate could not be verified; "
            "a private authority goes in [webhooks] ca_file"
        ) from None
    except ssl.SSLError:
        raise Undelivered("TLS with the receiver failed") from None
    except OSError:
        raise Undelivered("the connection to the receiver broke") from None
    except h11.RemoteProtocolError:
        raise Undelivered("the receiver's reply is cut short, or is not valid HTTP") from None
    _judge(reply)


def _left(deadline: float) -> float:
    if (left := deadline - time.monotonic()) <= 0:
        raise TimeoutError
    return left


def _connect(found: Sequence[Address], port: int, deadline: float) -> socket.socket:
    for address in found:
        # An address that is silent must leave time for the next.
        seconds = _left(deadline) / (1 if address is found[-1] else 3)
        with suppress(OSError):
            return socket.create_connection((str(address), port), seconds)
    raise Undelivered("the receiver could not be reached")


def _reply(sock: socket.socket, http: h11.Connection, deadline: float) -> h11.Response:
    room = MAX_REPLY
    while not isinstance(event := http.next_event(), h11.Response):
        if event is h11.NEED_DATA:
            if not room:
                raise Undelivered(f"the head of the receiver's reply is over {MAX_REPLY >> 10} KiB")
            sock.settimeout(_left(deadline))
            data = sock.recv(room)
            room -= len(data)
            http.receive_data(data)
        elif not isinstance(event, h11.InformationalResponse):
            raise ConnectionError
    return event


def _seconds(retry_after: bytes) -> float:
    """Reads `Retry-After`, which is seconds or a date."""
    if retry_after.isdigit():
        return float(retry_after)
    with suppress(ValueError, OverflowError, IndexError):
        if date := parsedate_tz(retry_after.decode()):
            return max(0, mktime_tz(date) - time.time())
    return 0


def _judge(reply: h11.Response) -> None:
    status = reply.status_code
    if 200 <= status < 300:
        return
    note = "; redirects are not followed" if 300 <= status < 400 else ""
    asked = dict(reply.headers).get(b"retry-after", b"")
    raise Undelivered(
        f"the receiver answered {status}{note}",
        final=status == 410,
        retry_after=_seconds(asked),
    )
