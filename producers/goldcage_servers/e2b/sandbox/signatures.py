"""Signed addresses of files. One names no sandbox, so we try the token of each that is live."""

import asyncio
import base64
import hashlib
import hmac
import time

from pydantic import Field
from starlette.requests import Request

from goldcage_servers.e2b.requests import Asked
from goldcage_servers.gateway.auth_middleware import GUESSES
from goldcage_servers.gateway.limits import Buckets
from goldcage_servers.gateway.problems import Problem
from goldcage_servers.gateway.state import Gateway

REST = 10
"""How many times as long as it took to read the tokens we wait before reading them again."""


class FileQuery(Asked):
    path: str = Field(default="", max_length=4096)
    username: str = Field(default="", max_length=256)
    signature: str = ""
    expires: int | None = Field(default=None, alias="signature_expiration")

    def signed_with(self, token: str, method: str) -> bool:
        parts = [self.path, "write" if method == "POST" else "read", self.username, token]
        parts += [] if self.expires is None else [str(self.expires)]
        digest = base64.b64encode(hashlib.sha256(":".join(parts).encode()).digest())
        return hmac.compare_digest(b"v1_" + digest.rstrip(b"="), self.signature.encode())


class Signatures:
    """Finds the token that signed an address. Anyone may ask, so its work is bounded."""

    def __init__(self, gateway: Gateway) -> None:
        self._gateway, self._guesses = gateway, Buckets(GUESSES)
        self._tokens: list[str] = []
        """Those that were live when last read. `AuthMiddleware` checks the one that is found."""
        self._reading = asyncio.Lock()
        self._read_at = self._rest_until = 0.0

    async def token_of(self, request: Request) -> str:
        query, asked_at = FileQuery.in_query(request), time.monotonic()
        address = request.client.host if request.client else ""
        if query.expires is not None and query.expires < time.time():
            raise Problem(401, "signature is already expired")
        if delay := self._guesses.delay(address):
            raise Problem(
                429, "too many wrong signatures came from this address", retry_after=delay
            )

        def search() -> str | None:
            return next((t for t in self._tokens if query.signed_with(t, request.method)), None)

        if token := await self._gateway.ask(search):
            return token
        self._guesses.take(address)
        await self._read_since(asked_at)
        if token := await self._gateway.ask(search):
            return token
        raise Problem(401, "the signature is wrong, or its sandbox has ended")

    async def _read_since(self, moment: float) -> None:
        async with self._reading:
            if self._read_at > moment:
                return
            await asyncio.sleep(self._rest_until - time.monotonic())
            began = time.monotonic()
            self._tokens = await self._gateway.ask(lambda: [*self._gateway.keys.session_tokens()])
            self._read_at, self._rest_until = began, began + (1 + REST) * (time.monotonic() - began)
