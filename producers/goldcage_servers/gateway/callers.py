"""Finds who is calling: by a bearer key, or by the console's cookie."""

import asyncio
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

from starlette.datastructures import Headers
from starlette.requests import cookie_parser

from goldcage_core.contract.http import ids
from goldcage_core.contract.ids import new_id
from goldcage_core.errors import GoldcageError
from goldcage_core.ledger.access import keys
from goldcage_servers.gateway.problems import Problem
from goldcage_servers.gateway.state import Gateway

log = logging.getLogger(__name__)

COOKIE = "goldcage"
READS = ("GET", "HEAD")
WEBSOCKET = "WEBSOCKET"
"""Stands for the method of an upgrade. It is no read, and any page can ask for one."""
RECHECK = 5.0
"""Seconds between looks at the keys of open requests, in case a revocation went unheard."""


class Credential(NamedTuple):
    """The key, the sign-in or the scoped token that a request offers."""

    key_id: str
    secret: str
    by_cookie: bool
    subject: str = ""
    """All that it is good for, if it is a scoped token. Only the front that reads one takes it."""

    def __repr__(self) -> str:
        return f"Credential({self.key_id})"


@dataclass(frozen=True)
class Caller:
    """The holder of a key that is in force."""

    tenant: str
    """Whose jobs it makes. An operator's key has one too."""
    operator: bool
    key_id: str
    credential: Credential = field(repr=False)
    seconds_left: float | None = None
    """Until its key expires."""

    def sees(self, tenant: str) -> bool:
        return self.operator or tenant == self.tenant

    def job_id(self, nonce: str | None) -> str:
        """Gives the id of what a request makes: the same again if it repeats its `nonce`."""
        return ids.job_id(self.credential.secret, nonce) if nonce else new_id()


class UnknownKey(Problem):
    """The refusal of a credential that has the right form, and is not in force."""


def unknown_key() -> Problem:
    """Makes the refusal of a key that is unknown, revoked or expired."""
    mend = "`goldcage keys create TENANT` makes one"
    return UnknownKey(401, f"the key is unknown or revoked, or has expired; {mend}")


def of_key(secret: str) -> Credential:
    """Checks the form of a key, which may be in either spelling."""
    if key_id := keys.id_of(secret := keys.usual_spelling(secret.strip())):
        return Credential(key_id, secret, by_cookie=False)
    raise unknown_key()


def of_token(token: str) -> Credential:
    """Checks the form of a scoped token."""
    if not (scope := keys.scope_of(token)):
        raise Problem(401, "the token is missing, or is not one that this gateway gave")
    return Credential(scope[0], token, by_cookie=False, subject=scope[1])


def presented(method: str, headers: Headers) -> Credential:
    """Reads a request's credential, and checks its form. A bad key never falls to a cookie."""
    if header := headers.get("authorization"):
        scheme, _, secret = header.partition(" ")
        if scheme.lower() != "bearer":
            raise Problem(401, "send the key as `Authorization: Bearer KEY`")
        return of_key(secret)
    token = cookie_parser("; ".join(headers.getlist("cookie"))).get(COOKIE, "")
    if not (key_id := keys.id_of(token, sign_in=True)):
        raise Problem(401, "no key was sent; send one as `Authorization: Bearer KEY`")
    if method not in READS and not _same_origin(headers):
        act = "open a WebSocket" if method == WEBSOCKET else "write"
        raise Problem(403, f"only the console's own pages may {act} with its cookie")
    return Credential(key_id, token, by_cookie=True)


def _same_origin(headers: Headers) -> bool:
    """SameSite is not enough: another port, or a sibling host, is the same site."""
    if site := headers.get("sec-fetch-site"):
        return site == "same-origin"
    host = headers.get("origin", "").partition("://")[2]
    return bool(host) and host.lower() == headers.get("host", "").lower()


class Callers:
    """Looks up every request's key afresh, and cuts an open request when its key ends."""

    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self._open: dict[str, dict[Callable[[], object], Credential]] = {}
        self._watch: Callable[[str, bool], None] = lambda *_: None

    async def find(self, credential: Credential) -> Caller | None:
        ask, known = self._gateway.ask, self._gateway.keys
        if credential.subject:
            key = await ask(known.find_by_token, credential.secret)
        else:
            key = await ask(known.find, credential.secret, sign_in=credential.by_cookie)
        return (
            Caller(key.tenant, key.operator, key.id, credential, key.seconds_left) if key else None
        )

    @contextmanager
    def watching(self, credential: Credential, cut: Callable[[], object]) -> Iterator[None]:
        """Calls `cut` if the key ends. Enter it before `find`, or a revocation could be missed."""
        if not (requests := self._open.setdefault(credential.key_id, {})):
            self._watch(credential.key_id, True)
        requests[cut] = credential
        try:
            yield
        finally:
            del requests[cut]
            if not requests:
                del self._open[credential.key_id]
                self._watch(credential.key_id, False)

    async def watch(self) -> None:
        """Listens for revocations, for as long as the gateway runs."""
        listener = self._gateway.listener
        with self._gateway.waiter() as waiter:
            self._watch = lambda key_id, on: (listener.add if on else listener.remove)(
                keys.topic(key_id), waiter.inbox
            )
            loop = asyncio.get_running_loop()
            due = loop.time() + RECHECK
            while True:
                await waiter.wait(max(0.01, due - loop.time()))
                told, everyone = set(waiter.inbox.take()), loop.time() >= due
                if everyone:
                    due = loop.time() + RECHECK
                for key_id in list(self._open):
                    if everyone or keys.topic(key_id) in told:
                        await self._recheck(key_id)

    async def _recheck(self, key_id: str) -> None:
        for credential in set(self._open.get(key_id, {}).values()):
            try:
                caller = await self.find(credential)
            except GoldcageError:  # Nor can its requests reach Redis.
                return
            except Exception as error:  # The watch must go on.
                log.error("cannot check a key", extra={"error": type(error).__name__})
                caller = None
            if not caller:
                for cut, used in list(self._open.get(key_id, {}).items()):
                    if used == credential:
                        cut()
