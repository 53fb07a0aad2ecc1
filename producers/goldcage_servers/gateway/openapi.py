"""Builds the OpenAPI schema: FastAPI's, with what `AuthMiddleware` adds to every route."""

import json
from collections.abc import Collection, Iterator
from functools import reduce
from operator import getitem
from typing import Any

from fastapi import FastAPI
from fastapi.openapi.utils import get_openapi

from goldcage_core.contract.http import problems
from goldcage_servers.gateway import schemas
from goldcage_servers.gateway.callers import COOKIE

_REFUSALS = {
    "400": "The request cannot be read, or its body is nested too deeply.",
    "401": "The key is missing, unknown or revoked.",
    "403": "It needs an operator's key, or is a write with the cookie from another origin.",
    "404": "There is no such thing, or it is another tenant's.",
    "408": "The body, or what was waited for, took too long.",
    "409": "It conflicts with how things stand.",
    "413": "The body is too large.",
    "422": "A field or a parameter is wrong.",
    "429": "A rate, a quota or the fleet's capacity is used up.",
    "431": "The request's head is too large.",
    "500": "The gateway failed, or is set up wrongly.",
    "502": "A live stream to the session's worker could not be opened, or broke.",
    "503": "Redis or the store cannot be reached, or this gateway is stopping.",
}
_WITHOUT_A_KEY = ("400", "404", "422", "431", "500", "503")
_RETRY_AFTER = {"Retry-After": {"required": True, "schema": {"type": "integer", "minimum": 1}}}


def describe(app: FastAPI, public: Collection[str]) -> dict[str, Any]:
    """Gives the app's schema, which is built once. The `public` paths need no key."""
    if app.openapi_schema:
        return app.openapi_schema
    document = get_openapi(
        title=app.title,
        version=app.version,
        summary="Runs what AI agents ask to run, in sandboxes.",
        routes=app.routes,
    )
    parts = document.setdefault("components", {})
    parts["schemas"] = schemas.components() | parts.get("schemas", {})
    for unused in ("HTTPValidationError", "ValidationError"):
        parts["schemas"].pop(unused, None)
    parts["responses"] = {status: _refusal(status) for status in _REFUSALS}
    parts["securitySchemes"] = {
        "key": {"type": "http", "scheme": "bearer", "description": "From `goldcage keys create`."},
        "console": {"type": "apiKey", "in": "cookie", "name": COOKIE},
    }
    for path, operations in document["paths"].items():
        for operation in operations.values():
            operation["security"] = [] if path in public else [{"key": []}, {"console": []}]
            for status in _WITHOUT_A_KEY if path in public else _REFUSALS:
                operation["responses"][status] = {"$ref": f"#/components/responses/{status}"}
            for parameter in operation.get("parameters", ()):
                _never_null(parameter["schema"])
            for media in operation.get("requestBody", {}).get("content", {}).values():
                for schema in _within(media["schema"], document):
                    _default_in_words(schema)
    app.openapi_schema = document
    return document


def _refusal(status: str) -> dict[str, Any]:
    return {
        "description": _REFUSALS[status],
        "content": {problems.MEDIA_TYPE: {"schema": schemas.ref("ProblemDocument")}},
        **({"headers": _RETRY_AFTER} if status in ("429", "503") else {}),
    }


def _never_null(schema: dict[str, Any]) -> None:
    """An optional parameter is left out. A query has no way to say null."""
    if len(rest := [each for each in schema.get("anyOf", ()) if each != {"type": "null"}]) == 1:
        del schema["anyOf"]
        schema.update(rest[0])


def _within(schema: Any, document: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Yields a schema and all that it holds or refers to."""
    if not isinstance(schema, dict):
        return
    yield schema
    inner = [*schema.get("properties", {}).values()]
    inner += [schema.get(name) for name in ("items", "additionalProperties")]
    inner += [each for name in ("anyOf", "oneOf", "allOf") for each in schema.get(name, ())]
    if "$ref" in schema:
        inner.append(reduce(getitem, schema["$ref"].split("/")[1:], document))
    for each in inner:
        yield from _within(each, document)


def _default_in_words(schema: dict[str, Any]) -> None:
    """Some generators demand a field that has a `default`, and others send it unasked.

    Neither will do, as a limit that is left out comes down to its ceiling, and one that is sent
    is refused.
    """
    if (default := schema.pop("default", None)) is not None:
        said = f"The default is `{json.dumps(default)}`."
        schema["description"] = f"{schema.get('description', '')} {said}".lstrip()
