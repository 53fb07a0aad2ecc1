"""An answer that is not a success, as an exception. It may be a proxy's and not the gateway's."""

import json
from contextlib import suppress

import httpx2

from goldcage_core.contract.http import problems
from goldcage_core.errors import (
    AuthenticationError,
    ConfigError,
    GoldcageError,
    InvalidAction,
    Overloaded,
    Unavailable,
)

MAX_PROBLEM = 1 << 16


class Throttled(Overloaded, Unavailable):
    """Too many requests, which says nothing of the job. It is waited out as an outage is."""


def not_a_gateway(address: str, status: int) -> ConfigError:
    return ConfigError(
        f"what answers at {address} is not a Goldcage gateway (HTTP {status}); correct the URL"
    )


def no_websocket(address: str) -> ConfigError:
    return ConfigError(
        f"the gateway at {address} did not accept a WebSocket; upgrade it, or have the proxy "
        "before it pass on the Upgrade header"
    )


def refusal(response: httpx2.Response, address: str) -> GoldcageError:
    status, problem = response.status_code, _problem(response)
    kind = str(problem.get("type")).removeprefix(problems.PREFIX)
    where = f"the gateway at {address}"
    if status == 429 and kind not in ("overloaded", "quota-exceeded"):
        why = problem.get("detail", "send fewer")
        return Throttled(f"{where} is getting too many requests: {why}", _retry_after(response))
    if kind == "unauthenticated":
        return AuthenticationError(f"{where} refused the key: {problem.get('detail')}")
    if problem and kind != "not-found":
        return problems.to_error(problem)
    # Nothing of another server's answer is quoted: it may echo the request, with the key.
    if status >= 500 or status == 408:
        return Unavailable(f"cannot reach {where} (a proxy answered HTTP {status}); try again")
    if status == 413:
        return InvalidAction(f"a proxy before {where} refused the request's size; raise its limit")
    if status in (401, 403, 407):
        return ConfigError(f"a proxy before {where} refused the request (HTTP {status})")
    if response.is_redirect:
        return ConfigError(
            f"{address} redirects elsewhere, where the key will not be sent; give the final URL, "
            "which may start with https://"
        )
    if problem and "upgrade" in response.request.headers:
        return no_websocket(address)
    return not_a_gateway(address, status)


def _problem(response: httpx2.Response) -> dict[str, object]:
    body = b""
    for piece in response.iter_bytes():
        if len(body := body + piece) > MAX_PROBLEM:
            return {}
    with suppress(ValueError, RecursionError):
        problem = json.loads(body)
        if isinstance(problem, dict) and str(problem.get("type")).startswith(problems.PREFIX):
            return problem
    return {}


def _retry_after(response: httpx2.Response) -> float:
    seconds = response.headers.get("retry-after", "")
    return min(int(seconds), 60) if seconds.isdecimal() and len(seconds) < 9 else 1
