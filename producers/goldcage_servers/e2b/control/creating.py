"""The route that creates a sandbox."""

import json
import shlex
from typing import Any, Literal

from pydantic import Field
from starlette.responses import JSONResponse, Response

from goldcage import Action, GoldcageError, InvalidAction, SessionInfo, Status
from goldcage.adapter_tools import within_ceiling
from goldcage.server_api import check_opened
from goldcage_core.contract.ids import new_id
from goldcage_core.contract.operation_jobs import as_action
from goldcage_core.contract.operations import Open
from goldcage_core.contract.options import USUAL_USER
from goldcage_core.contract.session import MAX_LIFETIME
from goldcage_core.errors import QuotaExceeded
from goldcage_core.policy import Profile
from goldcage_servers.e2b.control import templates, views
from goldcage_servers.e2b.control.templates import Recipe, Template
from goldcage_servers.e2b.refusals import unsupported
from goldcage_servers.e2b.requests import Asked
from goldcage_servers.e2b.sandboxes import (
    FACTS,
    HOME,
    LABELS,
    METADATA,
    USER,
    USUAL_TIMEOUT,
    Facts,
    Sandbox,
)
from goldcage_servers.e2b.tenancy import Tenancy, behind, route
from goldcage_servers.gateway.problems import Problem

MAX_METADATA = 32 << 10
MAX_REPEATS = 20
"""Sandboxes that one idempotency key may make, each after the one before has ended."""
READY_WITHIN = 300
EVERYWHERE = {"0.0.0.0/0", "::/0"}

_CREATOR = "creator"
_DELIVERED = f"{_CREATOR}:delivered"
_ABOUT_THE_NETWORK = {"hosts", "packages", "secrets", "max_egress_mb", "max_connections", "tenants"}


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
    user = (template.own and template.own.user) or USER
    facts = Facts(template=asked.template, user=user, auto_resume=asked.auto_resume.enabled)
    noted = {FACTS: facts.model_dump_json(), METADATA: metadata, _CREATOR: (me := new_id())}

    def abandon() -> None:
        """Nobody would know its id, unless a repeat of the request has taken it over."""
        if gateway.annotations.read(info.id, _CREATOR) in ({}, {_CREATOR: me}):
            tenancy.sessions.close(info.id)

    try:
        if await gateway.call(gateway.annotations.get, info.id, _DELIVERED):
            return JSONResponse(await views.with_tokens(await Sandbox.find(tenancy, info.id)), 201)
        await gateway.call(gateway.annotations.put, info.id, noted)
        await gateway.call(check_opened, tenancy.sessions, await tenancy.cage.job(info.id).result())
        sandbox = await Sandbox.find(tenancy, info.id)
        await sandbox.prepare()
        if not template.snapshot and (recipe := Recipe.of(template.own)).start + recipe.ready:
            await _start(sandbox, recipe, asked.timeout)
        view = await views.with_tokens(sandbox)
        await gateway.call(gateway.annotations.put, info.id, {_DELIVERED: me})
        return JSONResponse(view, 201)
    except BaseException:
        behind(gateway.call(abandon))
        raise


def _opening(tenancy: Tenancy, asked: NewSandbox, template: Template) -> Open:
    settings, own = tenancy.settings, template.own
    profile = profile_for(tenancy, asked, template)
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


def profile_for(tenancy: Tenancy, asked: NewSandbox, template: Template) -> str | None:
    """Chooses the profile. A caller can give its network up, and can never widen it."""
    if (denied := set(asked.network.deny_out)) and not ("0.0.0.0/0" in denied <= EVERYWHERE):
        raise unsupported("'network.denyOut' for only some addresses", "deny 0.0.0.0/0, or none")
    settings = tenancy.settings
    name = template.snapshot.profile if template.snapshot else settings.profile
    if (asked.internet and not denied) or not name or _offline(tenancy.profile(name)):
        return name
    if template.snapshot:
        raise unsupported("taking the network from a snapshot that has one")
    if _offline(tenancy.profile(settings.offline_profile)):
        return settings.offline_profile
    profile = tenancy.profile(name)
    if settings.offline_profile or not profile or profile.model_fields_set - _ABOUT_THE_NETWORK:
        raise Problem(  # Or giving up the network would be a way round the profile's limits.
            400,
            f"a sandbox cannot do without the network of profile {name!r} and keep its limits; "
            "the operator must set [e2b] offline_profile to a profile that has no network",
        )
    return None


def _offline(profile: Profile | None) -> bool:
    return bool(profile and not profile.networked)


async def _begin(tenancy: Tenancy, opening: Open) -> SessionInfo:
    """Queues the opening. A request that is repeated gets the same sandbox, while that lives."""
    key = tenancy.request.headers.get("idempotency-key")
    body = (await tenancy.request.body()).decode(errors="replace")
    for repeat in range(MAX_REPEATS):
        session_id = tenancy.caller.job_id(key and f"e2b\n{repeat}\n{key}\n{body}")
        try:
            info = await tenancy.gateway.call(tenancy.sessions.begin, opening, session_id)
        except QuotaExceeded as refusal:  # Frameworks wait for room only on these words.
            why = refusal.public_message or refusal
            raise Problem(429, f"the maximum number of concurrent sandboxes: {why}") from None
        if not (key and info.ended_at):
            return info
    raise Problem(400, "the idempotency key has been used too often; send a new one")


async def _start(sandbox: Sandbox, recipe: Recipe, timeout: float) -> None:
    """Runs the template's start command, and waits until it is ready. The timeout then begins."""
    session, user = sandbox.session, sandbox.user(None)
    how: dict[str, Any] = {"user": user, "env": sandbox.environment(user), "stdin": b""}
    await session.set_deadline(min(timeout + READY_WITHIN, MAX_LIFETIME))
    if recipe.start:
        argv = ["/bin/bash", "-l", "-c", recipe.start]
        await session.start(Action.command(argv, key=f"e2b-start/{sandbox.id}", **how))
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
