"""Every refusal and failure, as a problem document."""

import json
import logging
import traceback
from collections.abc import Mapping
from typing import Any

from fastapi.exceptions import RequestValidationError
from fastapi.routing import iter_route_contexts
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from goldcage_core import explain
from goldcage_core.contract.http import problems
from goldcage_core.errors import (
    AuthenticationError,
    ConfigError,
    GoldcageError,
    SessionPaused,
    Unavailable,
)

log = logging.getLogger(__name__)

_BY_STATUS = {
    400: "malformed",
    401: "unauthenticated",
    403: "forbidden",
    404: "not-found",
    405: "method-not-allowed",
    408: "too-slow",
    409: "conflict",
    413: "too-large",
    422: "invalid",
    429: "rate-limited",
    431: "head-too-large",
    500: "internal",
    503: "unavailable",
}


class Problem(HTTPException):
    """A refusal that none of our exceptions stands for."""

    def __init__(self, status: int, detail: str, **details: object) -> None:
        super().__init__(status, detail)
        self.details = details


def respond(error: BaseException, headers: Mapping[str, str] | None = None) -> Response:
    problem, headers = describe(error), dict(headers or {})
    if seconds := problems.retry_after(problem):
        headers["Retry-After"] = seconds
    if problem["status"] == 401:
        headers["WWW-Authenticate"] = "Bearer"
    return Response(json.dumps(problem) + "\n", problem["status"], headers, problems.MEDIA_TYPE)


def describe(error: BaseException, *, logged: bool = True) -> dict[str, Any]:
    match error:
        case HTTPException():
            kind = _BY_STATUS.get(error.status_code, "malformed")
            details = error.details if isinstance(error, Problem) else {}
            return problems.document(kind, str(error.detail), **details) | {
                "status": error.status_code
            }
        case RequestValidationError():
            return problems.document("invalid", _first_fault(error))
        case ClientDisconnect():
            return problems.document("malformed", "the connection closed")
        case SessionPaused():
            return problems.from_error(error)
        case Unavailable() | ConfigError() if not isinstance(error, AuthenticationError):
            # These name the fleet's addresses and files, which are for the operator alone.
            if logged:
                log.warning("cannot serve a request", extra={"cause": str(error)})
            detail = "the gateway cannot use its Redis or its store; its log says why"
            return problems.from_error(error) | {"detail": detail}
        case GoldcageError():
            return problems.from_error(error)
    # The message is left out, as it may quote a payload.
    frames = [f"{at.filename}:{at.lineno}" for at in traceback.extract_tb(error.__traceback__)]
    log.error("a request failed", extra={"error": type(error).__name__, "frames": frames[-12:]})
    return problems.document("internal", "the gateway failed; its log says where")


async def handle(request: Request, error: Exception) -> Response:
    """Answers the exceptions that FastAPI would answer in its own way."""
    headers = getattr(error, "headers", None)
    if type(error) is HTTPException and error.status_code == 404:
        error = Problem(404, "no such route; /openapi.json lists them")
    elif type(error) is HTTPException and error.status_code == 405:
        headers = {"Allow": _methods(request)}
        error = Problem(405, f"this route takes {headers['Allow']}")
    return respond(error, headers)


def _methods(request: Request) -> str:
    """Lists the methods of all the routes at this path. The router names only the first one's."""
    path = request.scope["path"]
    routes = (each for each in iter_route_contexts(request.app.routes) if each.methods)
    here = (each.methods or () for each in routes if each.path_regex.match(path))
    return ", ".join(sorted({method for methods in here for method in methods}))


def _first_fault(error: RequestValidationError) -> str:
    fault = error.errors()[0]
    where = ".".join(map(str, fault["loc"][1:] or fault["loc"]))[:200]
    return f"{where}: {explain.describe(fault)}"
