"""The routes that build a template."""

import hashlib
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, Literal

from pydantic import Field
from starlette.responses import JSONResponse, Response

from goldcage import JobNotFound, Status
from goldcage.adapter_tools import job_summary
from goldcage_core import dockerfile
from goldcage_core.contract.build_jobs import OP, Build
from goldcage_core.contract.content import Streamed
from goldcage_core.contract.ids import new_id
from goldcage_core.contract.images import image_name
from goldcage_core.contract.operations import Open
from goldcage_core.contract.options import DAY
from goldcage_core.ledger.access.annotations import Expiry
from goldcage_core.ledger.jobs.submissions import Submission
from goldcage_core.ledger.records import Stored
from goldcage_servers.e2b.control import build_files, templates
from goldcage_servers.e2b.control.dockerfile import PREPARATION, Dockerfile, Step
from goldcage_servers.e2b.control.templates import DEFAULT_TAG, Recipe, Template
from goldcage_servers.e2b.guest import preparation
from goldcage_servers.e2b.refusals import unsupported
from goldcage_servers.e2b.requests import Asked
from goldcage_servers.e2b.sandboxes import HOME, LABELS, USER
from goldcage_servers.e2b.tenancy import Tenancy, route
from goldcage_servers.gateway.problems import Problem

LINES = 1000
"""Of the log, in one answer."""

_THEIR_IMAGES = {"e2bdev/base": templates.BASE, "e2bdev/code-interpreter": templates.INTERPRETER}
_PENDING = "build"


class NewBuild(Asked):
    name: str
    tags: list[str] = []
    cpu_count: int | None = None
    memory_mb: int | None = Field(default=None, alias="memoryMB")


class Pending(Stored):
    """A build that has been asked for. Its steps come in a later request."""

    version: Literal[1] = 1
    tenant: str
    image: str
    recipe: Recipe


class Steps(Asked):
    from_image: str = ""
    from_template: str = ""
    steps: list[Step] = Field(default=[], max_length=300, fail_fast=True)
    force: bool = False
    start_cmd: str = ""
    ready_cmd: str = ""


class LogQuery(Asked):
    logs_offset: int = Field(default=0, ge=0)
    limit: int = Field(default=LINES, ge=1, le=LINES)


async def ask_for(tenancy: Tenancy) -> Response:
    gateway, asked = tenancy.gateway, await NewBuild.in_body(tenancy.request)
    name, _, tag = asked.name.partition(":")
    tag, *more = {tag, *asked.tags} - {""} or {DEFAULT_TAG}
    if more:
        raise unsupported("several tags for one build", "build it once for each")
    image = image_name(templates.stored_name(f"{name}:{tag}"))
    Open.of(cpus=asked.cpu_count, memory_mb=asked.memory_mb)
    build_id = templates.build_id_of(job_id := new_id())
    recipe = Recipe(build=build_id, cpus=asked.cpu_count, memory_mb=asked.memory_mb)
    noted = {_PENDING: Pending(tenant=tenancy.tenant, image=image, recipe=recipe).model_dump_json()}
    await gateway.call(gateway.annotations.put, job_id, noted, Expiry(tenancy.tenant, DAY))
    names = {"names": [name], "aliases": [name], "tags": [tag]}
    ids = {"templateID": templates.shown_name(image), "buildID": build_id}
    return JSONResponse(ids | names | {"public": False}, 202)


async def start(tenancy: Tenancy, template: str, build_id: str) -> Response:
    gateway, asked = tenancy.gateway, await Steps.in_body(tenancy.request)
    job_id, pending = templates.job_id_of(build_id), await _pending(tenancy, build_id)
    image, own, _ = await _origin(tenancy, asked)
    written = Dockerfile(image, (own and own.user) or USER, (own and own.workdir) or HOME)
    for step in asked.steps:
        written.add(step)
    inherited = Recipe.of(own)
    sizes = pending.recipe.model_dump_json(exclude={"build"})
    whole = (pending.image, own and own.digest, sizes, asked.model_dump_json())
    recipe = pending.recipe.model_copy(
        update={
            "definition": hashlib.sha256(repr(whole).encode()).hexdigest(),
            "start": asked.start_cmd or inherited.start,
            "ready": asked.ready_cmd or inherited.ready,
        }
    )
    given: dict[str, Any] = {
        "name": pending.image,
        "dockerfile": dockerfile.read(written.text(recipe).encode()),
        "build_args": written.build_args,
        "cache": not (asked.force or any(step.force for step in asked.steps)),
        "labels": LABELS,
        **tenancy.settings.model_dump(include={"profile", "risk"}),
    }
    build = Build.of(given)

    def submit() -> None:
        files: dict[str, bytes | Streamed] = {PREPARATION: preparation()}
        for hash in {step.files_hash: None for step in asked.steps if step.files_hash}:
            if (archive := build_files.find(tenancy, hash)) is None:
                raise Problem(400, f"the files with hash {hash} were not uploaded, or have expired")
            files[hash] = archive
        tenant, allowance = tenancy.tenant, gateway.policy.allowance(tenancy.tenant)
        with gateway.uploads.passing(tenant, build_files.context(files), allowance) as context:
            submission = Submission(id=job_id, tenant=tenant, lane="builds")
            gateway.ledger.submit_build(build.as_action(context, given), gateway.policy, submission)

    noted = {templates.DEFINITION: recipe.definition}
    await gateway.call(gateway.annotations.put, job_id, noted, Expiry(tenancy.tenant, DAY))
    await gateway.copy(submit)
    return Response(status_code=202)


async def show(tenancy: Tenancy, template: str, build_id: str) -> Response:
    query, job = LogQuery.in_query(tenancy.request), tenancy.cage.job(templates.job_id_of(build_id))
    view: dict[str, Any] = {"templateID": template, "buildID": build_id, "logs": []}
    try:
        summary = await job_summary(job)
    except JobNotFound:
        return JSONResponse(
            view | {"status": await _without_a_job(tenancy, template, build_id), "logEntries": []}
        )
    if (summary.tenant, summary.op) != (tenancy.tenant, OP):
        raise _no_build()
    *lines, rest = "".join([chunk.text async for chunk in job.logs()]).split("\n")
    lines += [rest] if rest and summary.finished_at else []
    now, first = datetime.now(UTC).isoformat(), query.logs_offset
    view["logEntries"] = [
        {"timestamp": now, "level": "info", "message": line}
        for line in lines[first : first + query.limit]
    ]
    if not summary.finished_at:
        return JSONResponse(view | {"status": "building"})
    if summary.status == Status.SUCCEEDED:
        return JSONResponse(view | {"status": "ready"})
    why = "\n".join([f"build {job.id} ended {summary.status}: {summary.error}", *lines[-10:]])
    return JSONResponse(view | {"status": "error", "reason": {"message": why}})


async def _without_a_job(tenancy: Tenancy, template: str, build_id: str) -> str:
    """A build's image outlasts its job, and a build that has not been started has neither."""
    with suppress(Problem):
        await templates.find(tenancy, f"{template.partition(':')[0]}:{build_id}")
        return "ready"
    await _pending(tenancy, build_id)
    return "waiting"


async def _origin(tenancy: Tenancy, asked: Steps) -> Template:
    if bool(asked.from_image) == bool(asked.from_template):
        raise Problem(400, "give a build either 'fromImage' or 'fromTemplate'")
    name = asked.from_template or _THEIR_IMAGES.get(asked.from_image.removesuffix(":latest"))
    origin = await templates.find(tenancy, name) if name else Template(asked.from_image)
    if origin.snapshot:
        raise unsupported("building on a snapshot", "build on a template")
    return origin


async def _pending(tenancy: Tenancy, build_id: str) -> Pending:
    gateway = tenancy.gateway
    noted = await gateway.call(gateway.annotations.get, templates.job_id_of(build_id), _PENDING)
    if not noted or (pending := Pending.model_validate_json(noted)).tenant != tenancy.tenant:
        raise _no_build()
    return pending


def _no_build() -> Problem:
    return Problem(404, "build not found: its id is wrong, or it is over a day old")


ROUTES = [
    route("POST", "/v3/templates", ask_for),
    route("POST", "/v2/templates/{template}/builds/{build_id}", start),
    route("GET", "/templates/{template}/builds/{build_id}/status", show),
]
