"""Parameters and pieces of the OpenAPI schema that several routes share."""

from typing import Annotated, Any

from fastapi import Query, Response

from goldcage_core.contract.http import ids
from goldcage_servers.gateway.settings import MAX_WAIT

Wait = Annotated[float, Query(ge=0, le=MAX_WAIT, description="Seconds to wait for the end.")]
TenantFilter = Annotated[str | None, Query(max_length=128, description="For operators.")]
PageLimit = Annotated[int, Query(ge=1, le=500)]
PageCursor = Annotated[str | None, Query(max_length=64, description="A page's `next`.")]

OCTETS = "application/octet-stream"


def header(name: str, description: str) -> dict[str, Any]:
    """Describes an optional header that a route reads for itself."""
    return {"name": name, "in": "header", "description": description, "schema": {"type": "string"}}


def binary(*media_types: str) -> dict[str, Any]:
    """Describes a body that is not JSON."""
    return {"content": {each: {"schema": {}} for each in media_types}}


def json_body(schema: dict[str, Any], required: bool = True) -> dict[str, Any]:
    """Describes a JSON body that a route reads for itself."""
    return {"requestBody": {"required": required, **_json(schema)}}


def answer(description: str, schema: dict[str, Any]) -> dict[str, Any]:
    """Describes a JSON answer."""
    return {"description": description, **_json(schema)}


def _json(schema: dict[str, Any]) -> dict[str, Any]:
    return {"content": {"application/json": {"schema": schema}}}


def sends(description: str, *media_types: str) -> dict[str, Any]:
    """Gives the decorator's arguments for a route whose answer is not JSON."""
    answer = {"description": description, **binary(*media_types)}
    return {"response_class": Response, "responses": {200: answer}}


BYTES = binary(OCTETS)
ATTACHMENT = sends("The file, as an attachment.", OCTETS)

REPEATED = header(ids.HEADER, "Any random text. A request that repeats it makes nothing twice.")
ONCE = {
    "parameters": [
        REPEATED,
        header("Idempotency-Key", "The same key and request give the same jobs."),
    ]
}
