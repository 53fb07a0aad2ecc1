"""The shapes of the job routes. Those of actions and results follow the contract's own classes."""

import dataclasses
from datetime import datetime
from typing import Annotated, Any, Literal, get_type_hints

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, create_model

from goldcage_core.contract.action import FILE_OPTIONS, KINDS, Outline
from goldcage_core.contract.job_summary import JobSummary
from goldcage_core.contract.options import MAX_FILES, RETRIABLE, Options
from goldcage_core.contract.result import Result
from goldcage_core.contract.status import Risk, Status

TEMPLATE = "#/components/schemas/{model}"


def ref(name: str) -> dict[str, str]:
    """Refers to one of the schema's components."""
    return {"$ref": TEMPLATE.format(model=name)}


class Shape(BaseModel):
    """A JSON object of the API. Its fields' docstrings describe them in the schema."""

    model_config = ConfigDict(use_attribute_docstrings=True, defer_build=True)


class Base64(Shape):
    """Bytes that are not valid UTF-8."""

    model_config = ConfigDict(extra="forbid")
    base64: str = Field(pattern=r"^([A-Za-z0-9+/]{4})*([A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?$")


class Uploaded(Shape):
    """A file that was sent to POST /v1/files."""

    model_config = ConfigDict(extra="forbid")
    upload: str


class Download(Shape):
    """A returned file that is fetched apart, as the job's files are large."""

    url: str
    size: int
    sha256: str


class UnfinishedJob(Shape):
    """A job that has no result yet."""

    id: str
    status: Literal["queued", "running"]
    risk: Risk
    trace_id: str | None
    waiting_for: str
    """Why there is no result yet."""
    no_pool: str | None
    """Set if no worker serves its queue."""
    expires_in: float | None
    """Seconds until its queue deadline."""


class JobPage(Shape):
    """One page of a list of jobs."""

    jobs: list[JobSummary]
    next: str | None
    """The next page's cursor. A page may be short, or empty, and still have one."""


class JobState(Shape):
    """A job's id and its status."""

    id: str
    status: Status


class UploadReceipt(Shape):
    """An upload that the gateway has accepted."""

    id: str
    size: int
    sha256: str
    expires_at: datetime


class ProblemDocument(Shape):
    """An error, in the form of RFC 9457.

    Some types add `field`, `problem`, `ceiling`, `job_id`, `session_id`, `reason`, `summary`,
    `waited`, `retry_after`, `errno` or `filename`.
    """

    type: str
    title: str
    status: int
    detail: str


def _finished_job() -> type[BaseModel]:
    content = str | Base64
    hints: dict[str, Any] = {"id": str} | get_type_hints(Result)
    hints |= {"stdout": content, "stderr": content, "figures": list[content]}
    hints["displays"] = list[dict[str, content]]
    hints["files"] = dict[str, str | Base64 | Download]
    hints["status"] = Annotated[str, Field(json_schema_extra={"enum": _final()})]
    names = ("id", *(field.name for field in dataclasses.fields(Result)))
    fields: dict[str, Any] = {name: (hints[name], ...) for name in names}
    return create_model("FinishedJob", __doc__="The job's id and its result.", **fields)


def _final() -> list[Any]:
    return [status.value for status in Status if status.final]


def components() -> dict[str, Any]:
    """Gives the schemas that routes name with `ref`."""
    models = (_finished_job(), UnfinishedJob, ProblemDocument, Uploaded)
    _, found = TypeAdapter.json_schemas(
        [(model, "validation", TypeAdapter(model)) for model in models], ref_template=TEMPLATE
    )
    # With one status each, TypeScript knows that a job which is neither of these has finished.
    unfinished = [
        {"allOf": [ref("UnfinishedJob"), {"properties": {"status": {"const": status}}}]}
        for status in ("queued", "running")
    ]
    return dict(found["$defs"]) | {
        "Job": {"oneOf": [*unfinished, ref("FinishedJob")]},
        "Input": {"anyOf": [{"type": "string"}, ref("Base64"), ref("Uploaded")]},
        "Action": _action(),
    }


def with_bounds(schema: Any) -> Any:
    """Spells `ge` and `le` as JSON Schema does. Pydantic leaves them beside a validator of ours."""
    if isinstance(schema, list):
        return list(map(with_bounds, schema))
    if not isinstance(schema, dict):
        return schema
    bounds = {"ge": "minimum", "le": "maximum"}
    return {bounds.get(name, name): with_bounds(value) for name, value in schema.items()}


def _action() -> dict[str, Any]:
    options = with_bounds(Options.model_json_schema(ref_template=TEMPLATE)["properties"])
    options["retry_on"]["items"] = {"enum": [status.value for status in RETRIABLE]}
    options["labels"] = {
        "anyOf": [options["labels"], {"type": "array", "items": {"type": "string"}}]
    }
    outline = Outline.model_json_schema(ref_template=TEMPLATE)["properties"]
    options |= {name: outline[name] for name in FILE_OPTIONS}
    command = {"type": "array", "items": {"type": "string"}, "minItems": 1}
    kinds = dict.fromkeys(KINDS, ref("Input")) | {"command": command}
    files = {"type": "object", "additionalProperties": ref("Input"), "maxProperties": MAX_FILES}
    return {
        "title": "Action",
        "description": "One of `python`, `shell`, `command` and `wasm`, and any options. "
        "A `wasm` string is a registered module's name.",
        "type": "object",
        "properties": kinds | {"stdin": ref("Input"), "files": files} | options,
        # Each names its property again, or generators make nothing of it.
        "oneOf": [{"properties": {kind: kinds[kind]}, "required": [kind]} for kind in KINDS],
        "additionalProperties": False,
        "examples": [{"python": "print(6 * 7)"}],
    }
