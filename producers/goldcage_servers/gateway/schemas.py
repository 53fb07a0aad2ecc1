"""The shapes of the job routes. Those of actions and results follow the contract's own classes."""

import dataclasses
from datetime import datetime
from typing import Annotated, Any, Literal, get_type_hints

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, create_model

from goldcage_core.contract.action import KINDS, Kind
from goldcage_core.contract.options import MAX_FILES, RETRIABLE, Options
from goldcage_core.contract.result import Result
from goldcage_core.contract.status import Risk, Status

TEMPLATE = "#/components/schemas/{model}"


def ref(name: str) -> dict[str, str]:
    return {"$ref": TEMPLATE.format(model=name)}


class Shape(BaseModel):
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


class Webhook(Shape):
    state: Literal["pending", "delivered", "failed"]
    tries: int
    at: datetime | None
    error: str | None


class JobSummary(Shape):
    id: str
    status: Status
    risk: Risk
    kind: Kind
    tenant: str
    key: str | None
    labels: dict[str, str]
    session: str | None
    op: str | None
    """What a session's job does in place of running an action."""
    created_at: datetime
    finished_at: datetime | None
    expires_at: datetime | None
    attempts: int
    exit_code: int | None
    error: str | None
    dead: bool
    parent: str | None
    """The job that was retried to make this one."""
    child: str | None
    webhook: Webhook | None


class JobPage(Shape):
    jobs: list[JobSummary]
    next: str | None
    """The next page's cursor. A page may be short, or empty, and still have one."""


class JobState(Shape):
    id: str
    status: Status


class UploadReceipt(Shape):
    id: str
    size: int
    sha256: str
    expires_at: datetime


class ProblemDocument(Shape):
    """RFC 9457. Some types add `job_id`, `session_id`, `reason`, `retry_after` or `errno`."""

    type: str
    title: str
    status: int
    detail: str


def _finished_job() -> type[BaseModel]:
    content = str | Base64
    hints: dict[str, Any] = {"id": str} | get_type_hints(Result)
    hints |= {"stdout": content, "stderr": content, "figures": list[content]}
    hints["files"] = dict[str, str | Base64 | Download]
    hints["status"] = Annotated[str, Field(json_schema_extra={"enum": _final()})]
    names = ("id", *(field.name for field in dataclasses.fields(Result)))
    fields: dict[str, Any] = {name: (hints[name], ...) for name in names}
    return create_model("FinishedJob", __doc__="The job's id and its result.", **fields)


def _final() -> list[Any]:
    return [status.value for status in Status if status.final]


def components() -> dict[str, Any]:
    """The schemas that routes name with `ref`."""
    models = (_finished_job(), UnfinishedJob, ProblemDocument, Uploaded)
    _, found = TypeAdapter.json_schemas(
        [(model, "validation", TypeAdapter(model)) for model in models], ref_template=TEMPLATE
    )
    return dict(found["$defs"]) | {
        "Job": {"oneOf": [ref("UnfinishedJob"), ref("FinishedJob")]},
        "Input": {"anyOf": [{"type": "string"}, ref("Base64"), ref("Uploaded")]},
        "Action": _action(),
    }


def _action() -> dict[str, Any]:
    options = Options.model_json_schema(ref_template=TEMPLATE)["properties"]
    for option in options.values():
        # Pydantic leaves these untranslated on a field that has a validator of ours.
        for ours, theirs in (("ge", "minimum"), ("le", "maximum")):
            for each in (option, *option.get("anyOf", ())):
                if ours in each:
                    each[theirs] = each.pop(ours)
    options["retry_on"]["items"] = {"enum": [status.value for status in RETRIABLE]}
    options["labels"] = {
        "anyOf": [options["labels"], {"type": "array", "items": {"type": "string"}}]
    }
    kinds = dict.fromkeys(KINDS, ref("Input"))
    command = {"type": "array", "items": {"type": "string"}, "minItems": 1}
    files = {"type": "object", "additionalProperties": ref("Input"), "maxProperties": MAX_FILES}
    return {
        "title": "Action",
        "description": "One of `python`, `shell`, `command` and `wasm`, and any options. "
        "A `wasm` string is a registered module's name.",
        "type": "object",
        "properties": kinds | {"command": command, "stdin": ref("Input"), "files": files} | options,
        "oneOf": [{"required": [kind]} for kind in KINDS],
        "additionalProperties": False,
        "examples": [{"python": "print(6 * 7)"}],
    }
