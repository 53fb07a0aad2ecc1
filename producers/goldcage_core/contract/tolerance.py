"""How this release reads what a later one reports, from Redis or from a gateway.

A field that it does not know is ignored. A word that it does not know keeps its text and equals
none that it does, so it never counts as success. Whether a job or a session is over then goes by
a fact, such as its finish time. None of this is for input, where an unknown word is a mistake.
"""

from collections.abc import Mapping
from dataclasses import fields
from functools import cache
from typing import Annotated, Any

from pydantic import BeforeValidator, ValidationError, ValidationInfo, WrapValidator
from pydantic_core.core_schema import ValidatorFunctionWrapHandler

from goldcage_core.contract.json_bytes import from_content
from goldcage_core.contract.status import Risk, Status

_STATUSES = {each.value: each for each in Status}
_RISKS = {each.value: each for each in Risk}


def status(text: str, *, finished: bool) -> Status:
    """Reads a job's or an attempt's status. An unknown one is `final` if it has `finished`."""
    return _STATUSES.get(text) or Status.unlisted(text, finished)


def risk(text: str) -> Risk:
    """Reads a risk. An unknown one can be shown, but not ranked."""
    return _RISKS.get(text) or Risk.unlisted(text)


def content(value: object) -> bytes:
    """Reads bytes in JSON, whatever else stands beside their `base64`."""
    return from_content({"base64": value.get("base64")} if isinstance(value, dict) else value)


def known_fields(kind: Any, reported: Mapping[str, Any]) -> dict[str, Any]:
    """Keeps those of the reported fields that the dataclass `kind` has."""
    return {name: reported[name] for name in _names(kind).intersection(reported)}


def final_if(time: str) -> BeforeValidator:
    """Makes a model's `Status` tolerant. The field `time` must be declared before it."""

    def read(value: object, info: ValidationInfo) -> object:
        finished = info.data.get(time) is not None
        return status(value, finished=finished) if type(value) is str else value

    return BeforeValidator(read)


@cache
def _names(kind: Any) -> frozenset[str]:
    return frozenset(each.name for each in fields(kind))


def _or_its_text(value: object, listed: ValidatorFunctionWrapHandler) -> object:
    try:
        return listed(value)
    except ValidationError:
        if isinstance(value, str):
            return value
        raise


OrUnknown = WrapValidator(_or_its_text)
"""Lets a model's `Literal` of words hold any other word."""

ReportedRisk = Annotated[
    Risk, BeforeValidator(lambda value: risk(value) if type(value) is str else value)
]
