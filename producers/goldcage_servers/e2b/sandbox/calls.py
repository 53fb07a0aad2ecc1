"""Finds the sandbox that a request's token is for."""

from collections.abc import Awaitable, Callable

from starlette.responses import Response
from starlette.routing import Route

from goldcage_servers.e2b.refusals import paused
from goldcage_servers.e2b.sandboxes import USUAL_TIMEOUT, Sandbox
from goldcage_servers.e2b.tenancy import Tenancy, route


def sandbox_route(method: str, path: str, serve: Callable[..., Awaitable[Response]]) -> Route:
    """Makes a route whose function takes a running `Sandbox`, and then the path's parameters."""

    async def found(tenancy: Tenancy, **parameters: str) -> Response:
        sandbox = await Sandbox.find(tenancy, tenancy.caller.credential.subject)
        if sandbox.paused and not sandbox.facts.auto_resume:
            raise paused()
        if sandbox.paused:
            await sandbox.session.set_deadline(max(sandbox.info.deadline or 0, USUAL_TIMEOUT))
        return await serve(sandbox, **parameters)

    return route(method, path, found)
