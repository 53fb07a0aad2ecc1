"""The routes that build, list and delete a tenant's own images."""

from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response

from goldcage.server_api import Call, Deadline
from goldcage_core import dockerfile
from goldcage_core.contract.action import Action
from goldcage_core.contract.build_jobs import OPTIONS, Build
from goldcage_core.contract.http import ids
from goldcage_core.contract.images import ImageInfo
from goldcage_core.contract.inbox import Inbox
from goldcage_core.errors import InvalidAction, Unavailable
from goldcage_core.ledger.jobs.submissions import Submission
from goldcage_servers.gateway import schemas
from goldcage_servers.gateway.actions import folded, forget_body, read_json, to_action, with_key
from goldcage_servers.gateway.answers import as_json
from goldcage_servers.gateway.callers import Caller
from goldcage_servers.gateway.deps import Fleet, Who
from goldcage_servers.gateway.fragments import ONCE, Wait, answer, json_body
from goldcage_servers.gateway.schemas import Shape, ref
from goldcage_servers.gateway.state import Gateway
from goldcage_servers.gateway.views import accepted_view, job_view
from goldcage_servers.gateway.waiting import seen_by

router = APIRouter(prefix="/v1/images", tags=["images"])


class ImagePage(Shape):
    """A page of images, by name."""

    images: list[ImageInfo]
    next: str | None
    """The next page's cursor."""


class ImageDeletion(Shape):
    """The answer to the deletion of an image."""

    deleted: bool
    """False if the tenant had none of that name."""


def _body() -> dict[str, Any]:
    schema = Build.model_json_schema()
    options = {name: {"$ref": f"{ref('Action')['$ref']}/properties/{name}"} for name in OPTIONS}
    schema["properties"] |= {"context": ref("Input"), **options}
    example = {"name": "app", "dockerfile": "FROM base\nRUN mkdir /app\n"}
    return json_body(schemas.with_bounds(schema) | {"examples": [example]})


@router.post(
    "",
    status_code=201,
    responses={
        201: answer("The build's job.", ref("Job")),
        200: answer("The job that has this key already.", ref("Job")),
    },
    openapi_extra=_body() | ONCE,
)
async def build_image(request: Request, caller: Who, gateway: Fleet, wait: Wait = 0) -> Response:
    """Queues a build, which is a job. `context` is a tar archive, such as `{"upload": ID}`.

    The `value` of a build that succeeded is the image, as JSON.
    """
    given, deadline = await read_json(request), Deadline(wait)
    if not isinstance(given, dict):
        raise InvalidAction(
            'a build is a JSON object, such as {"name": "app", "dockerfile": "..."}'
        )
    job_id, backend = caller.job_id(request.headers.get(ids.HEADER)), gateway.backend(caller.tenant)
    submission = Submission(id=job_id, tenant=caller.tenant, lane="builds")

    def outcome(inbox: Inbox) -> Call[Response]:
        action = _action(gateway, caller, folded(given))
        action = with_key(action, request.headers.get("idempotency-key"))
        receipt = gateway.ledger.submit_build(action, gateway.policy, submission)
        del action
        given.clear()
        forget_body(request)
        made = receipt.id or job_id
        try:
            found = yield from backend.wait_for_job(made, deadline, inbox, tenant=seen_by(caller))
            view = job_view(found)
        except Unavailable:
            view = accepted_view(made, receipt.risk, receipt)
        response = as_json(view, 201 if receipt.created else 200)
        response.headers["Location"] = f"/v1/jobs/{made}"
        yield response

    return await gateway.one(outcome, request, deadline, large=True)


@router.get("")
async def list_images(
    caller: Who,
    gateway: Fleet,
    cursor: Annotated[str, Query(max_length=128, description="A page's `next`.")] = "",
) -> ImagePage:
    """Lists the images of the key's own tenant."""
    found, after = await gateway.call(gateway.ledger.images.page, caller.tenant, cursor)
    return ImagePage(images=[each.info() for each in found], next=after)


@router.get("/{name}")
async def get_image(name: str, caller: Who, gateway: Fleet) -> ImageInfo:
    """Shows one of the tenant's images."""
    return await gateway.call(gateway.backend(caller.tenant).image, name)


@router.delete("/{name}")
async def delete_image(name: str, caller: Who, gateway: Fleet) -> ImageDeletion:
    """Deletes one of the tenant's images. Sandboxes that run on it go on."""
    deleted = await gateway.call(gateway.backend(caller.tenant).delete_image, name)
    return ImageDeletion(deleted=deleted)


def _action(gateway: Gateway, caller: Caller, given: dict[str, Any]) -> Action:
    if isinstance(text := given.get("dockerfile"), str):
        given["dockerfile"] = dockerfile.read(text.encode(errors="surrogatepass"))
    build = Build.of(given)
    try:
        context = to_action(gateway, caller, {"shell": "", "stdin": given.get("context")}).stdin
    except InvalidAction as error:
        raise InvalidAction(error.problem, field="context") from None
    return build.as_action(context, given)
