"""What a template's name stands for: a snapshot, one of the tenant's images, or the operator's."""

import base64
import re
import uuid
from contextlib import suppress
from typing import Literal, NamedTuple, Self

from pydantic import ValidationError
from starlette.responses import JSONResponse, Response

from goldcage import ImageInfo, ImageNotFound, Snapshot, SnapshotNotFound
from goldcage_core.contract.options import check_name
from goldcage_core.explain import quote
from goldcage_core.ledger.records import Stored
from goldcage_servers.e2b.tenancy import Tenancy, route
from goldcage_servers.gateway.problems import Problem

BASE, INTERPRETER = "base", "code-interpreter-v1"
DEFAULT_TAG = "default"
VARIABLE = "E2B_TEMPLATE"
"""Holds a built template's `Recipe` in its image's environment, so that the two never part."""
DEFINITION = "definition"
"""A build's annotation, which holds that of its `Recipe`."""

_PADDING = "0" * 8
_BUILD_ID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


class Recipe(Stored):
    """What a build says of its sandboxes, besides their files."""

    version: Literal[1] = 1
    build: str = ""
    definition: str = ""
    """A digest of all that was asked of the build."""
    cpus: int | None = None
    memory_mb: int | None = None
    start: str = ""
    ready: str = ""

    @classmethod
    def of(cls, image: ImageInfo | None) -> Self:
        if not (image and (text := image.env.get(VARIABLE))):
            return cls()
        try:
            return cls.model_validate_json(base64.b64decode(text))
        except (ValueError, ValidationError):
            problem = f"image {quote(image.name)} has an {VARIABLE} that this gateway cannot read"
            raise Problem(400, f"{problem}; build it again") from None

    def encoded(self) -> str:
        return base64.b64encode(self.model_dump_json().encode()).decode()


class Template(NamedTuple):
    """What sandboxes can start from."""

    image: str
    own: ImageInfo | None = None
    """The image, if it is the tenant's."""
    snapshot: Snapshot | None = None


def build_id_of(job_id: str) -> str:
    """The SDKs want a UUID."""
    return str(uuid.UUID(job_id + _PADDING))


def job_id_of(build_id: str) -> str:
    return build_id.replace("-", "").removesuffix(_PADDING)


def stored_name(template: str) -> str:
    """Turns NAME or NAME:TAG into the name of an image or a snapshot."""
    name, _, tag = template.partition(":")
    try:
        if "@" in template:
            raise ValueError(f"{quote(template)} holds an @; write a tag after a colon")
        return check_name(name if tag in ("", DEFAULT_TAG) else f"{name}@{tag}")
    except ValueError as error:
        raise Problem(400, f"template: {error}") from None


def shown_name(stored: str) -> str:
    return stored.replace("@", ":")


async def find(tenancy: Tenancy, template: str) -> Template:
    """Finds a template by its id, its name, NAME:TAG or NAME:BUILD_ID."""
    cage, settings = tenancy.cage, tenancy.settings
    if _BUILD_ID.fullmatch(build := template.partition(":")[2]):
        # Programs that race to build the same thing each go on to use their own build's id.
        gateway = tenancy.gateway
        same = await gateway.call(gateway.annotations.get, job_id_of(build), DEFINITION)
        for image in await _tagged(tenancy, template.partition(":")[0]):
            if (recipe := Recipe.of(image)).build == build or recipe.definition == same:
                return Template(image.name, image)
        raise _missing(template)
    name = stored_name(template)
    if name != BASE:
        with suppress(SnapshotNotFound):
            snapshot = await cage.snapshot(name)
            return Template(snapshot.image, await _own(tenancy, snapshot.image), snapshot)
        if own := await _own(tenancy, name):
            return Template(name, own)
    fleets = await tenancy.gateway.call(tenancy.gateway.ledger.admin.images)
    standard = {
        BASE: (settings.base_image, "coding"),
        INTERPRETER: (settings.interpreter_image, "data"),
    }
    if name in standard:
        chosen, shipped = standard[name]
        profile = tenancy.profile(settings.profile)
        name = chosen or (profile and profile.image) or (shipped if shipped in fleets else BASE)
    elif name not in fleets:
        raise _missing(template)
    return Template(name, await _own(tenancy, name))


async def look_up(tenancy: Tenancy, name: str) -> Response:
    with suppress(Problem):
        await find(tenancy, name)
        return JSONResponse({"templateID": name, "public": False})
    if not await _tagged(tenancy, name):
        raise _missing(name)
    return JSONResponse({"templateID": name, "public": False})


async def list_tags(tenancy: Tenancy, name: str) -> Response:
    if not (images := await _tagged(tenancy, name)):
        raise _missing(name)
    return JSONResponse(
        [
            {
                "tag": image.name.partition("@")[2] or DEFAULT_TAG,
                "buildID": build,
                "createdAt": image.created_at.isoformat(),
            }
            for image in images
            if (build := Recipe.of(image).build)
        ]
    )


async def delete(tenancy: Tenancy, template: str) -> Response:
    """Deletes a snapshot, or one tag of a template, or with no tag all of them."""
    name = stored_name(template)
    if not await tenancy.cage.delete_snapshot(name):
        names = [name] if ":" in template else [each.name for each in await _tagged(tenancy, name)]
        if not [each for each in names if await tenancy.cage.delete_image(each)]:
            raise _missing(template)
    return Response(status_code=204)


async def _own(tenancy: Tenancy, name: str) -> ImageInfo | None:
    with suppress(ImageNotFound):
        return None if name == BASE else await tenancy.cage.image(name)
    return None


async def _tagged(tenancy: Tenancy, name: str) -> list[ImageInfo]:
    return [each for each in await tenancy.cage.images() if each.name.partition("@")[0] == name]


def _missing(template: str) -> Problem:
    return Problem(404, f"template {quote(template)} not found; build it, or correct the name")


ROUTES = [
    route("GET", "/templates/aliases/{name}", look_up),
    route("GET", "/templates/{name}/tags", list_tags),
    route("DELETE", "/templates/{template}", delete),
]
