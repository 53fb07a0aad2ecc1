"""The routes that connect to a sandbox, move its timeout, pause it, fork it and kill it."""

from datetime import UTC, datetime

from pydantic import Field
from starlette.responses import JSONResponse, Response

from goldcage_core.contract.session import MAX_LIFETIME
from goldcage_servers.e2b.control import views
from goldcage_servers.e2b.refusals import unsupported
from goldcage_servers.e2b.requests import Asked
from goldcage_servers.e2b.sandboxes import CONTEXT, FACTS, METADATA, USUAL_TIMEOUT, Sandbox
from goldcage_servers.e2b.tenancy import Tenancy, behind, route
from goldcage_servers.gateway.problems import Problem


class Timeout(Asked):
    timeout: float = Field(default=USUAL_TIMEOUT, ge=0, le=MAX_LIFETIME)


class Saving(Asked):
    memory: bool = True

    def check(self) -> None:
        if not self.memory:
            raise unsupported("saving or resuming a sandbox without its memory")


class Connect(Timeout, Saving):
    pass


class Fork(Timeout):
    count: int = 1


async def connect(tenancy: Tenancy, id: str) -> Response:
    """Resumes it if it is paused. A running one's timeout is only ever made longer."""
    (asked := await Connect.in_body(tenancy.request)).check()
    sandbox = await Sandbox.find(tenancy, id)
    ends = sandbox.info.deadline_at
    if (
        sandbox.info.paused
        or not ends
        or (ends - datetime.now(UTC)).total_seconds() < asked.timeout
    ):
        await sandbox.session.set_deadline(asked.timeout)
    if sandbox.paused or not sandbox.info.unfinished:  # Else it would wait for a running cell.
        await sandbox.prepare()
    if sandbox.paused and not sandbox.has_root:
        await sandbox.session.stat("/")
    return JSONResponse(await views.with_tokens(sandbox), 201 if sandbox.paused else 200)


async def set_timeout(tenancy: Tenancy, id: str) -> Response:
    asked = await Timeout.in_body(tenancy.request)
    await (await Sandbox.find(tenancy, id)).session.set_deadline(asked.timeout)
    return Response(status_code=204)


async def pause(tenancy: Tenancy, id: str) -> Response:
    (await Saving.in_body(tenancy.request)).check()
    if (sandbox := await Sandbox.find(tenancy, id)).paused:
        raise Problem(409, "the sandbox is paused already")
    await sandbox.session.pause()
    return Response(status_code=204)


async def fork(tenancy: Tenancy, id: str) -> Response:
    """Gives all of the copies, or fails and leaves none."""
    gateway, asked = tenancy.gateway, await Fork.in_body(tenancy.request)
    parent, inherited = await Sandbox.find(tenancy, id), dict[str, str]()
    for start in (FACTS, METADATA, CONTEXT):
        inherited |= await gateway.call(gateway.annotations.read, parent.id, start)
    copies, made = await parent.session.fork(asked.count), []
    try:
        for copy in copies:
            await copy.set_deadline(asked.timeout)
            await gateway.call(gateway.annotations.put, copy.id, inherited)
            if (sandbox := await Sandbox.find(tenancy, copy.id)).info.memory_lost:
                await sandbox.prepare()
            made.append({"sandbox": await views.with_tokens(sandbox)})
    except BaseException:
        for copy in copies:
            behind(copy.close())
        raise
    return JSONResponse(made, 201)


async def kill(tenancy: Tenancy, id: str) -> Response:
    await (await Sandbox.find(tenancy, id)).session.close()
    return Response(status_code=204)


ROUTES = [
    route("POST", "/sandboxes/{id}/connect", connect),
    route("POST", "/v2/sandboxes/{id}/connect", connect),
    route("POST", "/sandboxes/{id}/timeout", set_timeout),
    route("POST", "/sandboxes/{id}/pause", pause),
    route("POST", "/sandboxes/{id}/fork", fork),
    route("DELETE", "/sandboxes/{id}", kill),
]
