"""Limits how fast a tenant may ask, and how large and how nested a body may be."""

import asyncio
import time
from array import array
from collections import Counter, OrderedDict
from collections.abc import Callable
from itertools import accumulate

from starlette.datastructures import Headers
from starlette.types import Message, Receive

from goldcage_core.config.text_files import encoding_of
from goldcage_core.contract.options import MIB
from goldcage_servers.gateway.problems import Problem
from goldcage_servers.gateway.settings import BURST, MAX_DEPTH, MAX_VALUES, GatewaySettings

BODIES_AT_ONCE = 8
"""How many of the largest JSON bodies one tenant may have in memory."""

_NOT_SHAPE = bytes(set(range(256)) - set(b'"[]{},'))
_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")


class Buckets:
    """A token bucket for each name. The longest unused are forgotten, which refills them."""

    def __init__(self, rate: float, clock: Callable[[], float] = time.monotonic) -> None:
        self._rate, self._clock = rate, clock
        self._full_at: OrderedDict[str, float] = OrderedDict()

    def delay(self, name: str) -> float:
        """Gives the seconds until `name` has a token."""
        return max(0, self._full_at.get(name, 0) + 1 / self._rate - BURST - self._clock())

    def take(self, name: str) -> None:
        self._full_at[name] = max(self._full_at.pop(name, 0), self._clock()) + 1 / self._rate
        if len(self._full_at) > 10_000:
            self._full_at.popitem(last=False)


def check_shape(body: bytes) -> None:
    """Refuses JSON that would be costly to parse, for much less than that cost."""
    if not (encoding := encoding_of(body)).startswith("utf-8"):
        body = body.decode(encoding, "replace").encode(errors="replace")
    marks = body.replace(b"\\\\", b"").replace(b'\\"', b"").translate(None, _NOT_SHAPE)
    crowded = marks.count(b'"') > 4 * MAX_VALUES
    outside = b"" if crowded else b"".join(marks.replace(b'""', b"").split(b'"')[::2])
    steps = array("b", outside[: 3 * MAX_VALUES].translate(_STEPS, b","))
    if max(accumulate(steps), default=0) > MAX_DEPTH:
        raise Problem(400, f"the body is nested more than {MAX_DEPTH} deep")
    if crowded or len(outside) > 3 * MAX_VALUES or outside.count(b",") >= MAX_VALUES:
        raise Problem(413, f"the body holds more than {MAX_VALUES:,} values")


class Body:
    """Bounds a request's body as its route reads it. It is JSON unless the route says not."""

    def __init__(self, receive: Receive, headers: Headers, options: GatewaySettings) -> None:
        self._receive, self._timeout = receive, options.read_timeout
        self._declared = int(headers.get("content-length") or 0)
        self._limit, self._raw = options.max_body_mb << 20, False
        self._advice = "send large content to POST /v1/files first"
        self._size, self._read = 0, False
        self._held: Counter[str] = Counter()
        self._owner, self._charged = "", 0
        self.refusal: Problem | None = None

    def charge_to(self, owner: str, held: Counter[str]) -> None:
        """Charges the body to `owner` in `held`, which counts each owner's bytes in memory."""
        self._owner, self._held = owner, held

    def release(self) -> None:
        self._held[self._owner] -= self._charged
        self._charged = 0

    def allow_raw(self, limit: int, advice: str) -> None:
        self._limit, self._raw, self._advice = limit, True, advice

    async def __call__(self) -> Message:
        if self._read:  # All that is left to hear is that the client has gone.
            self.release()
            return await self._receive()
        try:
            return await (self._piece() if self._raw else self._whole())
        except Problem as problem:
            self.refusal, self._read = problem, True
            raise

    async def _whole(self) -> Message:
        pieces = []
        while not self._read:
            message = await self._piece()
            if message["type"] != "http.request":
                return message
            pieces.append(piece := message.get("body", b""))
            self._charged += len(piece)
            self._held[self._owner] += len(piece)
            if self._held[self._owner] > BODIES_AT_ONCE * self._limit:
                raise Problem(429, "the tenant is sending too many large bodies at once")
        body = b"".join(pieces)
        if len(body) > 1 << 18:
            await asyncio.to_thread(check_shape, body)
        elif body.count(b"[") + body.count(b"{") > MAX_DEPTH:
            check_shape(body)
        return {"type": "http.request", "body": body}

    async def _piece(self) -> Message:
        self._check(self._declared)
        try:
            async with asyncio.timeout(self._timeout):
                message = await self._receive()
        except TimeoutError:
            raise Problem(408, f"no more of the body came for {self._timeout:g} s") from None
        self._size += len(message.get("body", b""))
        self._check(self._size)
        self._read = not message.get("more_body")
        return message

    def _check(self, size: int) -> None:
        if size > self._limit:
            hint = self._advice and f"; {self._advice}"
            raise Problem(413, f"the body may hold {self._limit / MIB:,g} MiB{hint}")
