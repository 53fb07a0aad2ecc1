"""The routes that report health, and that trade a key for the console's cookie."""

from typing import Any, Literal

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel

from goldcage_core.ledger.access.keys import SIGN_IN_SECONDS
from goldcage_core.ledger.storage import Room
from goldcage_servers.gateway.callers import COOKIE, Caller
from goldcage_servers.gateway.deps import Fleet, Who
from goldcage_servers.gateway.problems import Problem

router = APIRouter(tags=["access"])
PUBLIC = {"/healthz", "/readyz"}


class Health(BaseModel):
    """The answer to a health check that passed."""

    status: Literal["ok"]


class Readiness(Health):
    """The same, with the room of Redis and of the store in bytes. It names no tenant."""

    redis: Room
    store: Room | None
    problem: str | None


class Identity(BaseModel):
    """Whose a key is."""

    tenant: str
    operator: bool
    key_id: str


@router.head("/healthz", include_in_schema=False)
@router.get("/healthz")
async def alive() -> Health:
    """Says that the process is serving."""
    return Health(status="ok")


@router.head("/readyz", include_in_schema=False)
@router.get("/readyz")
async def ready(gateway: Fleet) -> Readiness:
    """Says that the process is serving and that Redis answers, and how much room there is.

    It passes with no room left, as callers must still be able to read and delete.
    """
    room = await gateway.ask(gateway.ledger.storage.standing, holders=0)
    return Readiness(status="ok", redis=room.redis, store=room.store, problem=room.problem)


@router.get("/v1/whoami")
async def whoami(caller: Who) -> Identity:
    """Says whose key this is."""
    return _identity(caller)


@router.post("/v1/sign-in")
async def sign_in(request: Request, response: Response, caller: Who, gateway: Fleet) -> Identity:
    """Sets a cookie that stands for the bearer key for 12 hours."""
    if caller.credential.by_cookie:
        raise Problem(403, "a sign-in cannot renew itself; send the key")
    token = await gateway.call(gateway.keys.sign_in, caller.key_id)
    response.set_cookie(COOKIE, token, SIGN_IN_SECONDS, **_attributes(request))
    return _identity(caller)


@router.post("/v1/sign-out", status_code=204)
async def sign_out(request: Request, response: Response, gateway: Fleet) -> None:
    """Ends the cookie's sign-in. The key goes on working."""
    await gateway.call(gateway.keys.sign_out, request.cookies.get(COOKIE, ""))
    response.delete_cookie(COOKIE, **_attributes(request))


def _identity(caller: Caller) -> Identity:
    return Identity(tenant=caller.tenant, operator=caller.operator, key_id=caller.key_id)


def _attributes(request: Request) -> dict[str, Any]:
    # The page's own origin tells of a TLS proxy that is not among the trusted ones.
    secure = request.scope["scheme"] == "https" or request.headers.get("origin", "")[:6] == "https:"
    return {"httponly": True, "samesite": "strict", "secure": secure}
