"""Reads what a request asks for, and refuses by name whatever we would otherwise ignore."""

from collections.abc import Mapping
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator
from pydantic.alias_generators import to_camel
from starlette.requests import Request

from goldcage_core import explain
from goldcage_servers.e2b.refusals import unsupported
from goldcage_servers.gateway.problems import Problem

MAX_ITEMS = 2000


class Asked(BaseModel):
    """A body or a query. Its fields are all of E2B's that are honoured."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        alias_generator=to_camel,
        allow_inf_nan=False,
        defer_build=True,
    )

    @classmethod
    async def in_body(cls, request: Request) -> Self:
        return cls.of(await request.body())

    @classmethod
    def in_query(cls, request: Request) -> Self:
        query = request.query_params
        return cls.of({name: ",".join(query.getlist(name)) for name in query})

    @classmethod
    def of(cls, given: bytes | Mapping[str, str]) -> Self:
        try:
            if isinstance(given, bytes):
                return cls.model_validate_json(given.strip() or b"{}")
            return cls.model_validate(given)
        except ValidationError as error:
            fault = error.errors()[0]
            where = ".".join(map(str, fault["loc"]))
            if fault["type"] == "extra_forbidden":
                raise unsupported(explain.quote(where)) from None
            raise Problem(400, f"{where[:200] or 'the body'}: {explain.describe(fault)}") from None

    @model_validator(mode="before")
    @classmethod
    def _without_blanks(cls, given: Any) -> Any:
        """The SDKs send these for what their caller left out."""
        if not isinstance(given, dict):
            return given
        # Each wrong item makes an error, and a great many of those would hold up every tenant.
        if any(isinstance(v, list | dict) and len(v) > MAX_ITEMS for v in (given, *given.values())):
            raise ValueError(f"no list or object may have more than {MAX_ITEMS:,} items")
        return {name: value for name, value in given.items() if value not in (None, [], {})}
