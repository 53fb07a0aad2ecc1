"""The routes' dependencies. `AuthMiddleware` has found the caller; these only hand it over."""

import re
from typing import Annotated

from fastapi import Depends, Request
from starlette.requests import HTTPConnection
from starlette.types import Scope

from goldcage_core.contract.ids import not_found
from goldcage_core.ledger.jobs.results import Standing
from goldcage_core.ledger.stubs import Stub
from goldcage_servers.gateway.callers import Caller
from goldcage_servers.gateway.problems import Problem
from goldcage_servers.gateway.state import Gateway

_BY_CURL = "with curl, `--data-binary @FILE` or `-T FILE`"
# Headers that say the body is not simply the file to store, each with its one harmless value.
_NOT_FOR_FILES = {
    "Content-Encoding": ("identity", "send the file as it is to be stored"),
    "Transfer-Encoding": ("chunked", "send the file as it is to be stored"),
    "Content-Range": (None, "send the whole file in one request"),
    "If-Match": (None, "leave it out"),
    "If-None-Match": (None, "leave it out"),
    "If-Unmodified-Since": (None, "leave it out"),
}


def caller_of(scope: Scope) -> Caller:
    """Gives a request's caller."""
    caller: Caller | None = scope.get("goldcage.caller")
    if not caller:
        raise Problem(401, "this route needs a key")
    return caller


def gateway_of(scope: Scope) -> Gateway:
    """Gives the gateway that serves a request."""
    gateway: Gateway = scope["goldcage.gateway"]
    return gateway


def prefers(request: HTTPConnection, preference: str) -> bool:
    """Says whether a request's `Prefer` headers name the preference."""
    listed = ",".join(request.headers.getlist("prefer"))
    return bool(re.search(rf"(^|,)\s*{preference}\s*($|[,;])", listed, re.IGNORECASE))


def allow_file(request: Request, max_bytes: int, advice: str = "") -> None:
    """Lets a route stream a body that is a file's own bytes. Call it before reading any."""
    headers = request.headers
    if headers.get("content-type", "").lower().startswith("multipart/"):
        raise Problem(422, f"send the file itself as the body, not a form; {_BY_CURL}")
    for name, (harmless, mend) in _NOT_FOR_FILES.items():
        if any(value.strip().lower() != harmless for value in headers.getlist(name)):
            raise Problem(422, f"{name}: this route cannot honour it; {mend}")
    request.scope["goldcage.body"].allow_raw(max_bytes, advice)


async def _caller(request: Request) -> Caller:
    return caller_of(request.scope)


async def _operator(request: Request) -> Caller:
    caller = caller_of(request.scope)
    if not caller.operator:
        raise Problem(403, "this needs an operator's key; `goldcage keys create --operator`")
    return caller


async def _gateway(request: Request) -> Gateway:
    return gateway_of(request.scope)


Who = Annotated[Caller, Depends(_caller)]
Operator = Annotated[Caller, Depends(_operator)]
Fleet = Annotated[Gateway, Depends(_gateway)]


async def own_stub(gateway: Gateway, caller: Caller, job_id: str) -> Stub:
    """Reads a job's stub. Another tenant's is refused in the same words as one that never was."""
    stub = await gateway.call(gateway.ledger.results.stub, job_id)
    if not caller.sees(stub.tenant):
        raise not_found(job_id)
    return stub


async def own_job(gateway: Gateway, caller: Caller, job_id: str) -> Standing:
    """Reads a job's whole record, which may be in the store."""
    await own_stub(gateway, caller, job_id)
    return await gateway.transfer(gateway.ledger.results.standing, job_id)
