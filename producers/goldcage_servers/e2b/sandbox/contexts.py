"""The code interpreter's contexts. A Python one is a named interpreter, and a bash one a shell."""

import shlex
import time
from typing import Any, Literal

from starlette.responses import JSONResponse, Response

from goldcage import Action
from goldcage_core.contract.ids import new_id
from goldcage_core.explain import quote
from goldcage_core.ledger.records import Stored
from goldcage_servers.e2b.refusals import unsupported
from goldcage_servers.e2b.requests import Asked
from goldcage_servers.e2b.sandbox.calls import sandbox_route
from goldcage_servers.e2b.sandbox.processes import existing_folder
from goldcage_servers.e2b.sandboxes import CONTEXT, Sandbox
from goldcage_servers.gateway.problems import Problem

PYTHON, BASH = "python", "bash"
"""The languages, and the ids of their default contexts."""


class NewContext(Asked):
    language: str = PYTHON
    cwd: str = ""


class Context(Stored):
    """One context of a sandbox."""

    version: Literal[1] = 1
    id: str
    language: str
    cwd: str
    created: float = 0
    restarts: int = 0
    executions: int = 0

    @property
    def interpreter_name(self) -> str | None:
        return None if self.id == PYTHON else self.id

    def action(self, code: str, **options: Any) -> Action:
        if self.language == BASH:  # A shell cannot be ended, so a restart takes another.
            return Action.shell(code, shell_name=f"{self.id}-{self.restarts}", **options)
        if self.interpreter_name:
            options |= {"interpreter_name": self.interpreter_name, "cwd": self.cwd}
        return Action.python(code, **options)

    def view(self) -> dict[str, Any]:
        return self.model_dump(include={"id", "language", "cwd"})


def language_of(given: str) -> str:
    if (language := given.strip().lower()) not in (PYTHON, BASH):
        raise unsupported(f"the language {quote(given)} in `run_code`", "use python or bash")
    return language


async def find(sandbox: Sandbox, context_id: str) -> Context:
    gateway = sandbox.tenancy.gateway
    if noted := await gateway.call(gateway.annotations.get, sandbox.id, CONTEXT + context_id):
        return Context.model_validate_json(noted)
    if context_id not in (PYTHON, BASH):
        raise Problem(404, f"context {quote(context_id)} not found")
    return Context(id=context_id, language=context_id, cwd=sandbox.info.cwd)


async def keep(sandbox: Sandbox, context: Context) -> None:
    gateway, noted = sandbox.tenancy.gateway, {CONTEXT + context.id: context.model_dump_json()}
    await gateway.call(gateway.annotations.put, sandbox.id, noted)


async def create(sandbox: Sandbox) -> Response:
    asked = await NewContext.in_body(sandbox.tenancy.request)
    cwd = await existing_folder(sandbox, asked.cwd, sandbox.user(None))
    context = Context(
        id=new_id(), language=language_of(asked.language), cwd=cwd, created=time.time()
    )
    await _begin(sandbox, context)
    return JSONResponse(context.view())


async def list_contexts(sandbox: Sandbox) -> Response:
    gateway = sandbox.tenancy.gateway
    noted = await gateway.call(gateway.annotations.read, sandbox.id, CONTEXT)
    found = {each.id: each for each in map(Context.model_validate_json, noted.values())}
    found.setdefault(PYTHON, Context(id=PYTHON, language=PYTHON, cwd=sandbox.info.cwd))
    return JSONResponse([each.view() for each in sorted(found.values(), key=lambda c: c.created)])


async def restart(sandbox: Sandbox, id: str) -> Response:
    context = await _stopped(sandbox, id)
    await _begin(
        sandbox, context.model_copy(update={"restarts": context.restarts + 1, "executions": 0})
    )
    return Response(status_code=204)


async def remove(sandbox: Sandbox, id: str) -> Response:
    if id in (PYTHON, BASH):  # The next call in its language gets a new one.
        return await restart(sandbox, id)
    gateway, context = sandbox.tenancy.gateway, await _stopped(sandbox, id)
    await gateway.call(gateway.annotations.remove, sandbox.id, CONTEXT + context.id)
    return Response(status_code=204)


async def _begin(sandbox: Sandbox, context: Context) -> None:
    if context.language == BASH:
        await sandbox.session.run(context.action(f"cd {shlex.quote(context.cwd)}"))
    await keep(sandbox, context)


async def _stopped(sandbox: Sandbox, context_id: str) -> Context:
    if (context := await find(sandbox, context_id)).language == PYTHON:
        await sandbox.session.stop_interpreter(context.interpreter_name)
    return context


ROUTES = [
    sandbox_route("POST", "/contexts", create),
    sandbox_route("GET", "/contexts", list_contexts),
    sandbox_route("POST", "/contexts/{id}/restart", restart),
    sandbox_route("DELETE", "/contexts/{id}", remove),
]
