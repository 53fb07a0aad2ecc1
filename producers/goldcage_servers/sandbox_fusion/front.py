"""The route itself: its key, how long a request is held, and what its caller is then told."""

import asyncio
import random
from urllib.parse import urlencode

from starlette.datastructures import Headers, QueryParams
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from goldcage import JobNotFound, Unavailable
from goldcage_servers.gateway import problems
from goldcage_servers.gateway.actions import forget_body, read_json
from goldcage_servers.gateway.callers import Credential, of_key, presented
from goldcage_servers.gateway.deps import caller_of
from goldcage_servers.gateway.problems import Problem
from goldcage_servers.gateway.state import Gateway
from goldcage_servers.sandbox_fusion import answers
from goldcage_servers.sandbox_fusion.jobs import Jobs
from goldcage_servers.sandbox_fusion.judge import Judge, NoVerdict
from goldcage_servers.sandbox_fusion.request import RunCode
from goldcage_servers.sandbox_fusion.settings import RunCodeSettings
from goldcage_servers.sandbox_fusion.tickets import LONGEST_PAUSE, Ticket

SPARE = 4
"""Seconds that a request is held beyond its two timeouts. verl allows ten."""
OVERRUN = 3
"""Seconds more, for a look at the fleet that is under way."""

_TICKET = "goldcage.ticket"
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 405: {"Allow": "POST"}}


class _StillWaiting(Exception):
    """The request has been held for as long as its caller will wait for one."""


class _Answer(Response):
    media_type = "application/json"
    pause = 0.0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await asyncio.sleep(self.pause)
        await super().__call__(scope, receive, send)


class SandboxFusion:
    """The front for `/run_code`."""

    path = "/run_code"

    def __init__(self, gateway: Gateway) -> None:
        self._gateway, self._settings = gateway, RunCodeSettings.load()

    def claims(self, scope: Scope, headers: Headers) -> bool:
        return bool(scope["path"] == self.path)

    async def credential(self, scope: Scope, headers: Headers) -> Credential:
        scope["route"] = self  # The log names a request by its route's `path`.
        query = QueryParams(scope["query_string"])
        scope[_TICKET] = Ticket.read(query.get("ticket"))
        if "key" in query:
            return of_key(query["key"])
        if "authorization" not in headers:
            raise Problem(401, "no key was sent; call /run_code?key=KEY")
        return presented(scope["method"], headers)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request, ticket = Request(scope, receive), scope[_TICKET]
        if request.method != "POST":
            raise Problem(405, "this route takes POST")
        if set(request.query_params) - {"key", "ticket"}:  # Unquoted, as it may be a key.
            raise Problem(422, "the address takes no parameter but `key`")
        asked = RunCode.read(await read_json(request))
        forget_body(request)
        held = min(asked.compile_timeout + asked.run_timeout + SPARE, self._settings.answer_within)
        jobs = Jobs(self._gateway, caller_of(scope).tenant, ticket, held)
        try:
            answer = await self._within(held + OVERRUN, jobs, asked)
        except BaseException as error:
            if not (isinstance(error, _StillWaiting | Unavailable) and self._goes_on(ticket)):
                await jobs.abandon()
            raise
        await _Answer(answer)(scope, receive, send)

    async def _within(self, seconds: float, jobs: Jobs, asked: RunCode) -> bytes:
        """Gives the answer, unless the caller hangs up or the fleet is silent for too long."""
        visit, limit = self._gateway.visit, asyncio.timeout(seconds)

        def cut() -> None:
            if not limit.expired():
                limit.reschedule(0)

        try:
            async with limit:
                with visit.on_hang_up(cut):
                    visit.check()
                    return await Judge(self._gateway, self._settings, jobs, asked).answer()
        except TimeoutError:
            visit.check()
            raise _StillWaiting(jobs.waiting_for) from None

    def respond(self, error: BaseException, scope: Scope) -> Response:
        """Redirects a caller who need only wait. Of all refusals, verl tries only 504 again."""
        if isinstance(error, NoVerdict):
            return _Answer(answers.without_verdict(str(error)), 504)
        if isinstance(error, _StillWaiting):
            return self._later(f"there is no verdict yet: {error}", scope, pause=False)
        if self._gateway.closing and isinstance(error, Unavailable):
            return self._later("this gateway is stopping", scope, pause=False)
        problem = problems.describe(error)
        status, detail = problem["status"], problem["detail"]
        if status in (429, 503) or isinstance(error, JobNotFound):  # Redis lost its data.
            return self._later(detail, scope, pause=True)
        return _Answer(answers.without_verdict(detail), status, _HEADERS.get(status))

    def _later(self, why: str, scope: Scope, *, pause: bool) -> Response:
        ticket: Ticket = scope[_TICKET]
        if not self._goes_on(ticket):
            return _Answer(answers.without_verdict(f"{why}; send the request again"), 504)
        query = {**QueryParams(scope["query_string"]), "ticket": ticket.following}
        body = answers.without_verdict(f"{why}; follow this redirect to go on waiting")
        answer = _Answer(body, 307, {"Location": f"?{urlencode(query)}"})
        if pause:
            answer.pause = min(2**ticket.turn / 4, LONGEST_PAUSE) * random.uniform(0.5, 1)
        return answer

    def _goes_on(self, ticket: Ticket) -> bool:
        """A redirect is followed at once, when a stopping gateway may have no successor yet."""
        return not (ticket.is_last or self._gateway.closing)
