"""The route that creates a sandbox."""

import json
import shlex
from typing import Any, Literal

from pydantic import Field
from starlette.responses import JSONResponse, Response

from goldcage import Action, GoldcageError, InvalidAction, SessionInfo, Status
from goldcage.adapter_tools import within_ceiling
from goldcage.server_api import check_opened
from goldcage_core.contract.operation_jobs import as_action
from goldcage_core.contract.operations import Open
from goldcage_core.contract.options import USUAL_USER
from goldcage_core.contract.session import MAX_LIFETIME
from goldcage_servers.e2b.control import templates, views
from goldcage_servers.e2b.control.templates import Recipe, Template
from goldcage_servers.e2b.refusals import unsupported
from goldcage_servers.e2b.requests import Asked
from goldcage_servers.e2b.sandboxes import FACTS, HOME, LABELS, METADATA, USER, Facts, Sandbox
from goldcage_servers.e2b.tenancy import Tenancy, behind, route
from goldcage_servers.gateway.problems import Problem

USUAL_TIMEOUT = 300
MAX_METADATA = 32 << 10
MAX_REPEATS = 20
"""Sandboxes that one idempotency key may make, each after the one before has ended."""
READY_WITHIN = 300
EVERYWHERE = {"0.0.0.0/0", "::/0"}


class Network(Asked):
    deny_out: list[str] = []
    allow_public_traffic: Literal[False] = False


class AutoResume(Asked):
    enabled: bool = False


class NewSandbox(Asked):
    template: str = Field(default=templates.BASE, alias="templateID")
    timeout: float = Field(default=USUAL_TIMEOUT, ge=0, le=MAX_LIFETIME)
    metadata: dict[str, str] = {}
    env_vars: dict[str, str] = {}
    internet: bool = Field(default=True, alias="allow_internet_access")
    network: Network = Network()
    cpu_count: int | None = None
    memory_mb: int | None = Field(default=None, alias="memoryMB")
    auto_pause: bool = False
    auto_pause_memory: bool = True
    auto_resume: AutoResume = AutoResume()
    secure: bool = True
    """Every sandbox needs its token, which the SDKs send whether they asked for that or not."""


async def create(tenancy: Tenancy) -> Response:
    gateway, asked = tenancy.gateway, await NewSandbox.in_body(tenancy.request)
    if not asked.auto_pause_memory:
        raise unsupported("pausing without memory")
    if len(metadata := json.dumps(asked.metadata)) > MAX_METADATA:
        raise Problem(400, f"metadata: it may hold {MAX_METADATA >> 10} KiB")
    template = await templates.find(tenancy, asked.template)
    info = await _begin(tenancy, _opening(tenancy, asked, template))
    try:
        user = (template.own and template.own.user) or USER
        facts = Facts(template=asked.template, user=user, auto_resume=asked.auto_resume.enabled)
        noted = {FACTS: facts.model_dump_json(), METADATA: metadata}
        await gateway.call(gateway.annotations.put, info.id, noted)
        await gateway.call(check_opened, tenancy.sessions, await tenancy.cage.job(info.id).result())
        sandbox = await Sandbox.find(tenancy, info.id)
        await sandbox.prepare()
        if not template.snapshot and (recipe := Recipe.of(template.own)).start + recipe.ready:
            await _start(sandbox, recipe, asked.timeout)
        return JSONResponse(await views.with_tokens(sandbox), 201)
    except BaseException:  # Nobody would know its id.
        behind(gateway.call(tenancy.sessions.close, info.id))
        raise


def _opening(tenancy: Tenancy, asked: NewSandbox, template: Template) -> Open:
    settings, own = tenancy.settings, template.own
    profile = _profile(tenancy, asked, template)
    ceiling = (granted := tenancy.profile(profile)) and granted.max_lifetime
    options: dict[str, Any] = {
        "risk": settings.risk,
        "durable": settings.durable or None,
        "env": asked.env_vars,
        "labels": LABELS,
        "deadline": asked.timeout,
        "on_deadline": "pause" if asked.auto_pause else None,
        **dict.fromkeys(("idle", "lifetime"), min(ceiling or MAX_LIFETIME, MAX_LIFETIME)),
    }
    if template.snapshot:
        options |= {"snapshot": template.snapshot.id}
    else:
        recipe = Recipe.of(own).model_dump(include={"cpus", "memory_mb"}, exclude_none=True)
        options |= {"image": template.image, "profile": profile, **settings.shape(), **recipe}
    sizes = {"cpus": asked.cpu_count, "memory_mb": asked.memory_mb}
    options |= {name: size for name, size in sizes.items() if size is not None}
    if template.snapshot:
        return Open.of(**options)
    as_root = Open.of(**options, user="root", cwd=(own and own.workdir) or HOME)
    try:
        tenancy.gateway.policy.decide(as_action(as_root), tenant=tenancy.tenant, operation=True)
    except InvalidAction as refusal:  # Any other is for the opening to raise, and to audit.
        if refusal.field == "user":
            return Open.of(**options, cwd=(own and own.workdir) or f"/home/{USUAL_USER}")
    return as_root


def _profile(tenancy: Tenancy, asked: NewSandbox, template: Template) -> str | None:
    """Chooses the profile. A caller can give its network up, and can never widen it."""
    if (denied := set(asked.network.deny_out)) and not ("0.0.0.0/0" in denied <= EVERYWHERE):
        raise unsupported("'network.denyOut' for only some addresses", "deny 0.0.0.0/0, or none")
    name = template.snapshot.profile if template.snapshot else tenancy.settings.profile
    profile = tenancy.profile(name)
    if (asked.internet and not denied) or (profile and not profile.networked) or not name:
        return name
    if template.snapshot:
        raise unsupported("taking the network from a snapshot that has one")
    return None


async def _begin(tenancy: Tenancy, opening: Open) -> SessionInfo:
    """Queues the opening. A request that is repeated gets the same sandbox, while that lives."""
    key = tenancy.request.headers.get("idempotency-key")
    body = (await tenancy.request.body()).decode(errors="replace")
    for repeat in range(MAX_REPEATS):
        session_id = tenancy.caller.job_id(key and f"e2b\n{repeat}\n{key}\n{body}")
        info = await tenancy.gateway.call(tenancy.sessions.begin, opening, session_id)
        if not (key and info.ended_at):
            return info
    raise Problem(400, "the idempotency key has been used too often; send a new one")


async def _start(sandbox: Sandbox, recipe: Recipe, timeout: float) -> None:
    """Runs the template's start command, and waits until it is ready. The timeout then begins."""
    session, user = sandbox.session, sandbox.user(None)
    how: dict[str, Any] = {"user": user, "env": sandbox.environment(user), "stdin": b""}
    await session.set_deadline(min(timeout + READY_WITHIN, MAX_LIFETIME))
    if recipe.start:
        await session.start(Action.command(["/bin/bash", "-l", "-c", recipe.start], **how))
    if recipe.ready:
        script = f"until /bin/bash -l -c {shlex.quote(recipe.ready)}; do sleep 0.1; done"
        result = await within_ceiling(
            "timeout",
            READY_WITHIN,
            lambda most: session.run(Action.shell(script, timeout=most, **how)),
        )
        if result.status != Status.SUCCEEDED:
            raise GoldcageError(
                f"the template's ready command did not succeed; job {result.job_id} "
                f"ended {result.status}, and has its output"
            )
    await session.set_deadline(timeout)


ROUTES = [route("POST", path, create) for path in ("/sandboxes", "/v2/sandboxes")]
