"""The shapes of the batch routes, and reading a body by its shape."""

from datetime import datetime
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import BaseModel, ConfigDict, Field, StrictBool, ValidationError, model_validator
from starlette.requests import Request

from goldcage_core.contract.options import Name
from goldcage_core.contract.status import Status
from goldcage_core.errors import InvalidAction
from goldcage_core.explain import AnyCase, explain
from goldcage_servers.gateway.actions import folded, read_json
from goldcage_servers.gateway.fragments import json_body
from goldcage_servers.gateway.schemas import JobState, Shape, ref, with_bounds

M = TypeVar("M", bound=BaseModel)

MAX_JOBS = 1000
"""In one request."""
MAX_INDEX = 50_000_000

JobId = Annotated[str, Field(pattern=r"^[0-9a-f]{24}$")]
JobIds = Annotated[list[JobId], Field(max_length=MAX_JOBS)]
Index = Annotated[int, Field(ge=0, lt=MAX_INDEX, strict=True)]


class _Body(Shape):
    model_config = ConfigDict(extra="forbid")


class NewBatch(_Body):
    actions: list[Any] = Field(min_length=1, max_length=MAX_JOBS)
    name: Name | None = None
    """Makes the batch resumable: the same actions at the same indexes give the same jobs."""
    share_kernel: StrictBool = False
    """Lets these actions take turns in kept sandboxes, with those of later requests that have
    the same `name` or, without one, the same Goldcage-Submission header."""
    indexes: list[Index] | None = Field(default=None, max_length=MAX_JOBS)
    """Each action's place, in a batch that takes several requests. By default 0, 1, 2..."""

    @model_validator(mode="after")
    def _one_place_each(self) -> Self:
        given = self.indexes
        if given is not None and not len(set(given)) == len(given) == len(self.actions):
            raise ValueError("indexes: give a different one for each action")
        return self


class Jobs(_Body):
    ids: JobIds


class Awaited(Jobs):
    until: Annotated[Literal["all", "any"], AnyCase] = "all"
    """How many must have finished to end the wait."""
    results: StrictBool = True
    """False asks only for statuses."""


class Delivered(_Body):
    id: JobId
    index: Index
    brief: StrictBool = False
    """Lets the job go before its `keep` is over, if Redis needs the room."""


class Deliveries(_Body):
    name: Name | None = None
    results: list[Delivered] = Field(max_length=MAX_JOBS)


class Cancelled(Shape):
    jobs: list[JobState]
    missing: list[str]


class NamedBatch(Shape):
    tenant: str
    name: str
    created_at: datetime
    undelivered: int
    delivered: dict[Status, int]


class NamedBatches(Shape):
    batches: list[NamedBatch]


class Deleted(Shape):
    deleted: bool
    """False if there was no such batch."""


async def read_as(model: type[M], request: Request) -> M:
    value = await read_json(request)
    if not isinstance(value, dict):
        first = next(iter(model.model_fields))
        raise InvalidAction(f'the body must be a JSON object, as in {{"{first}": [...]}}')
    try:
        return model.model_validate(folded(value))
    except ValidationError as error:
        field, problem = explain(error, model.model_fields)
        raise InvalidAction(problem, field=field) from None


def body_of(model: type[BaseModel], example: object, required: bool = True) -> dict[str, Any]:
    """The `openapi_extra` of a route that reads its own body."""
    schema = model.model_json_schema()
    parts = schema.pop("$defs", {})

    def whole(node: Any) -> Any:
        if isinstance(node, list):
            return list(map(whole, node))
        if not isinstance(node, dict):
            return node
        if "$ref" in node:
            return whole(parts[node["$ref"].rpartition("/")[2]])
        return {name: whole(value) for name, value in node.items()}

    schema = with_bounds(whole(schema)) | {"examples": [example]}
    if "actions" in schema["properties"]:
        schema["properties"]["actions"]["items"] = ref("Action")
    return json_body(schema, required)


def _object(optional: dict[str, Any] | None = None, **required: Any) -> dict[str, Any]:
    return {"type": "object", "properties": required | (optional or {}), "required": [*required]}


def _array(items: dict[str, Any]) -> dict[str, Any]:
    return {"type": "array", "items": items}


def _text(description: str) -> dict[str, Any]:
    return {"type": ["string", "null"], "description": description}


_ID, _INDEX = {"type": "string"}, {"type": "integer"}
_RESULT = {
    "result": ref("FinishedJob")
    | {"description": "Left out past 8 MiB of results; ask for those jobs again."}
}
_PLACED = _object(
    _RESULT,
    index=_INDEX,
    id=_text("Null if a named batch has delivered this action already."),
    status={"anyOf": [ref("Status"), {"type": "null"}]},
    created={"type": "boolean"},
    risk=ref("Risk"),
    no_pool=_text("Set if no worker serves its queue."),
)
ACCEPTED = _object(
    jobs=_array({"oneOf": [_PLACED, _object(index=_INDEX, problem=ref("ProblemDocument"))]})
)
RESULTS = _object(
    finished=_array(_object(_RESULT, id=_ID, status=ref("Status"))),
    unfinished=_array(_ID),
    missing=_array(_ID),
)
