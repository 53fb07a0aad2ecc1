"""Sends requests to one gateway, through outages, and names what went wrong.

Every request is safe to repeat.
"""

import json
import math
import os
import re
import socket
import ssl
import threading
import time
import weakref
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from functools import lru_cache
from typing import Any, TypeVar

import httpx2

from goldcage._backends.http.refusals import not_a_gateway, refusal
from goldcage_core.config.discovery import FIRST_CONTACT
from goldcage_core.contract.http.problems import MEDIA_TYPE
from goldcage_core.errors import AuthenticationError, ConfigError, GoldcageError, Unavailable
from goldcage_core.outages import outlast
from goldcage_core.patience import LEAST_SILENCE, allowed

T = TypeVar("T")

SILENCE = 40.0
"""Seconds after which a request with no answer counts as lost. Over the gateway's own patience."""
CONNECTING = 5.0
KEPT = 32
"""Idle connections."""
LINGER = 2.0
"""Seconds that closing waits for what was written to closed streams to arrive."""

_HERE = ("localhost", "127.0.0.1", "::1")
_NOT_TLS = ("WRONG_VERSION_NUMBER", "RECORD_LAYER_FAILURE")
_BROKEN = (httpx2.ReadError, httpx2.WriteError, httpx2.RemoteProtocolError)


class Broken(Unavailable):
    """The connection ended under a request, as a kept one does when its other end has gone."""


def encode(value: object) -> bytes:
    return json.dumps(value, separators=(",", ":")).encode()


def hang_up(connection: socket.socket | None) -> None:
    """Shuts the connection down. Unlike closing it, this wakes a thread that is reading it."""
    if connection:
        with suppress(OSError):
            socket.socket.shutdown(connection, socket.SHUT_RDWR)


class _Pool:
    def __init__(self, url: httpx2.URL, key: str) -> None:
        self._lock = threading.Lock()
        self._sockets: weakref.WeakSet[socket.socket] = weakref.WeakSet()
        self.closers: set[Callable[[float], None]] = set()
        self._headers = {"Authorization": f"Bearer {key}", "User-Agent": "goldcage"}
        self._locate = lru_cache(64)(lambda path: httpx2.URL(f"{url}{path.lstrip('/')}"))
        try:
            self.http = httpx2.Client(
                limits=httpx2.Limits(
                    max_connections=None, max_keepalive_connections=KEPT, keepalive_expiry=50
                ),
                trust_env=url.scheme == "https" or url.host not in _HERE,
            )
        except (OSError, ValueError, ImportError, httpx2.InvalidURL) as error:
            raise ConfigError(
                f"no connection can be set up ({type(error).__name__}); "
                "check SSL_CERT_FILE, HTTPS_PROXY and their like"
            ) from None

    def send(
        self,
        method: str,
        path: str,
        silence: float,
        headers: Mapping[str, str] | None = None,
        **more: Any,
    ) -> httpx2.Response:
        """Sends a request that it builds itself.

        The library's way to build one is a tenth of what a gateway adds to a job.
        """
        timeout = {"connect": CONNECTING, "read": silence, "write": silence, "pool": silence}
        request = httpx2.Request(
            method,
            self._locate(path),
            headers={**self._headers, **(headers or {})},
            extensions={"timeout": timeout, "trace": self._note},
            **more,
        )
        return self.http.send(request, stream=True)

    def _note(self, event: str, details: dict[str, Any]) -> None:
        if event.endswith(("connect_tcp.complete", "start_tls.complete")):
            with self._lock:
                self._sockets.add(details["return_value"].get_extra_info("socket"))

    def close(self) -> None:
        until = time.monotonic() + LINGER
        for close in self.closers.copy():
            close(until)
        with self._lock:
            for connection in self._sockets:
                hang_up(connection)
        self.http.close()


class Link:
    """The connections to one gateway. Any number of threads, and forked children, may share it."""

    def __init__(self, url: str, key: str | None, patience: float) -> None:
        self._url = _checked_url(url)
        self.address = str(self._url).rstrip("/")
        self.key = _checked_key(key, self.address)
        self.patience = patience
        self.reached = False
        # By process, as a parent's connections are not a child's.
        self._pools: dict[int, _Pool] = {}
        weakref.finalize(self, _close, self._pools).atexit = False  # A client that nobody closed.

    def call(
        self,
        method: str,
        path: str,
        body: object = None,
        *,
        patience: float | None = None,
        **more: Any,
    ) -> Any:
        """Sends a request, and gives its decoded answer. `body` is JSON, or its bytes."""
        if body is not None:
            more["content"] = body if isinstance(body, bytes) else encode(body)
            more["headers"] = {"Content-Type": "application/json", **more.get("headers", {})}
        return self.patiently(lambda: self.once(method, path, **more), patience)

    def once(self, method: str, path: str, **more: Any) -> Any:
        with self.stream(method, path, **more) as response:
            try:
                answer = json.loads(
                    response.read() or (b"{}" if response.status_code == 204 else b"")
                )
            except ValueError:
                answer = None
        if not isinstance(answer, dict):
            raise not_a_gateway(self.address, response.status_code)
        return answer

    @contextmanager
    def stream(
        self, method: str, path: str, *, silence: float = SILENCE, **more: Any
    ) -> Iterator[httpx2.Response]:
        pool = self._pool()
        # What is over the usual silence is for moving files, which a caller's `wait` does not cut.
        silence = min(silence, max(allowed(math.inf), LEAST_SILENCE) + max(0, silence - SILENCE))
        try:
            with closing(pool.send(method, path, silence, **more)) as response:
                if not (response.is_success or response.status_code == 101):
                    # A gateway whose Redis is away is the right address all the same.
                    self.reached |= response.headers.get("content-type") == MEDIA_TYPE
                    raise refusal(response, self.address)
                self.reached = True
                yield response
        except httpx2.RequestError as error:
            raise self._ours(error) from None
        except RuntimeError:
            if not pool.http.is_closed:
                raise
            raise Broken("the client was closed under a request") from None

    @contextmanager
    def before_closing(self, close: Callable[[float], None]) -> Iterator[None]:
        """Has the link's closing call `close` first, with the time until which it may wait."""
        (closers := self._pool().closers).add(close)
        try:
            yield
        finally:
            closers.discard(close)

    def patiently(self, work: Callable[[], T], patience: float | None = None) -> T:
        """Does `work` for up to `patience` seconds of outage."""
        began = time.monotonic()
        seconds = allowed(self.patience) if patience is None else patience
        try:
            return work()
        except Broken:
            pass
        except Unavailable:
            if (spent := time.monotonic() - began) >= LEAST_SILENCE:
                seconds -= min(spent, SILENCE)
            if seconds <= 0:
                raise
        return outlast(work, seconds if self.reached else min(seconds, FIRST_CONTACT))

    def close(self) -> None:
        """Closes the connections. A later request, as for a result's file, connects afresh."""
        _close(self._pools)

    def _pool(self) -> _Pool:
        pid = os.getpid()
        return self._pools.get(pid) or self._pools.setdefault(pid, _Pool(self._url, self.key))

    def _ours(self, error: httpx2.RequestError) -> GoldcageError:
        where, cause = f"the gateway at {self.address}", _first_cause(error)
        if isinstance(cause, ssl.SSLCertVerificationError):
            return ConfigError(
                f"the certificate of {where} is not trusted or names another host; "
                "set SSL_CERT_FILE to its authority's certificate"
            )
        if isinstance(cause, ssl.SSLError) and cause.reason in _NOT_TLS:
            return ConfigError(f"{where} does not speak TLS; write http://, or correct the port")
        # A protocol error quotes what was sent or received.
        said = cause.strerror if isinstance(cause, OSError) else None
        return (Broken if isinstance(error, _BROKEN) else Unavailable)(
            f"cannot reach {where} ({said or type(error).__name__}); "
            "start `goldcage serve`, or correct GOLDCAGE_URL"
        )


def _close(pools: dict[int, _Pool]) -> None:
    if pool := pools.pop(os.getpid(), None):
        pool.close()


def _first_cause(error: BaseException) -> BaseException:
    while not isinstance(error, OSError) and (cause := error.__cause__ or error.__context__):
        error = cause
    return error


def _checked_url(url: str) -> httpx2.URL:
    """Its errors never quote it, as a key may have been put there."""
    with suppress(httpx2.InvalidURL, ValueError):
        found = httpx2.URL(url.strip())
        plain = not (found.userinfo or found.query or found.fragment)
        if found.scheme in ("http", "https") and found.host and plain and (found.port or 0) < 65536:
            return found.copy_with(path=found.path.rstrip("/").removesuffix("/v1") + "/")
    raise ConfigError(
        "the gateway's URL is not valid; write https://HOST[:PORT][/PATH], and give the key apart"
    )


def _checked_key(key: str | None, address: str) -> str:
    if key is not None and not isinstance(key, str):
        raise AuthenticationError(f"key: must be text, not {type(key).__name__}")
    if not (key := (key or "").strip("\ufeff \t\r\n")):
        raise AuthenticationError(
            f"the gateway at {address} needs a key; pass key=, or set GOLDCAGE_KEY to one from "
            "`goldcage keys create`"
        )
    if not re.fullmatch(r"[!-~]{1,512}", key):
        raise AuthenticationError(
            "the key holds a space or another character that no key has; copy it again"
        )
    return key
