"""From a request's body to an action. Content is given or uploaded; no value names a host path."""

import json
from collections import Counter
from collections.abc import Iterator
from typing import Any

from starlette.requests import Request

from goldcage_core import patience
from goldcage_core.contract.action import Action
from goldcage_core.contract.options import MAX_FILE_BYTES, MAX_FILES, MIB
from goldcage_core.errors import InvalidAction
from goldcage_core.explain import quote
from goldcage_core.ledger.content.packing import StoredContent
from goldcage_servers.gateway.callers import Caller
from goldcage_servers.gateway.problems import Problem
from goldcage_servers.gateway.state import Gateway

MAX_PREFIX = 224
"""Leaves room in a key for an index or a job's id."""

_SCRIPTS = ("python", "shell", "wasm")


async def read_json(request: Request) -> Any:
    """Reads the body as JSON whatever its Content-Type, as `curl -d` calls everything a form."""
    if request.headers.get("content-encoding", "identity").lower() != "identity":
        raise Problem(400, "the body must not be compressed")
    try:
        return json.loads(await request.body(), object_pairs_hook=_each_once)
    except InvalidAction:
        raise
    except json.JSONDecodeError as error:
        fault = f"{error.msg.removesuffix(' at')} at line {error.lineno}, column {error.colno}"
    except UnicodeDecodeError:
        fault = "it is not UTF-8"
    except (ValueError, RecursionError):
        fault = "a number in it is too long"
    raise Problem(400, f"the body is not valid JSON: {fault}")


def _each_once(members: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(members)) < len(members):
        ((name, _),) = Counter(name for name, _ in members).most_common(1)
        raise InvalidAction(f"{quote(name)} is given twice in one object; keep one")
    return found


def forget_body(request: Request) -> None:
    """Frees a body that has been read, which the request would keep through a long wait."""
    request._body = b""


def folded(body: dict[str, Any]) -> dict[str, Any]:
    """The body with its names in lower case, as they are read in any letter case."""
    found: dict[str, Any] = {}
    for name, value in body.items():
        if (name := name.strip().lower()) in found:
            raise InvalidAction(f"{quote(name)}: given twice, in different letter case")
        found[name] = value
    return found


def is_upload(value: object) -> bool:
    return isinstance(value, dict) and "upload" in value


def names_uploads(value: object) -> bool:
    """Whether submitting the action would copy files."""
    options = value.values() if isinstance(value, dict) else ()
    inner = (item for each in options if isinstance(each, dict) for item in each.values())
    return any(map(is_upload, options)) or any(map(is_upload, inner))


async def is_large(request: Request, *actions: object) -> bool:
    """Says whether submitting a request's actions would move much data."""
    return len(await request.body()) > MIB or any(map(names_uploads, actions))


def to_action(gateway: Gateway, caller: Caller, value: object) -> Action:
    """Builds the action that a body describes. It blocks, if the action names uploads."""
    if not isinstance(value, dict):
        return Action.from_json(value)
    total = 0

    def content(where: str, given: Any) -> Any:
        nonlocal total
        if not is_upload(given):
            return given
        found = _uploaded(gateway, caller, where, given)
        # Or one upload, named a thousand times, would be a thousand copies.
        if (total := total + len(found)) > gateway.options.upload_quota_mb << 20:
            raise InvalidAction(
                "the action's uploads together exceed the upload quota", field=where
            )
        if where not in _SCRIPTS:
            return found
        if len(found) > MAX_FILE_BYTES:
            raise InvalidAction("is too large; a script or module may hold 64 MiB", field=where)
        return bytes(found)

    resolved, seen = dict(value), set()
    for name, given in value.items():
        if (option := name.strip().lower()) in seen:
            break  # It is refused below.
        seen.add(option)
        if option in (*_SCRIPTS, "stdin"):
            resolved[name] = content(option, given)
        elif option == "files" and isinstance(given, dict) and len(given) <= MAX_FILES:
            resolved[name] = {
                path: content(f"files.{quote(path)}", each) for path, each in given.items()
            }
    return Action.from_json(resolved)


def with_key(action: Action, header: str | None) -> Action:
    """The action under the request's Idempotency-Key."""
    if header is None:
        return action
    key = _key(header)
    if action.key not in (None, key):
        raise InvalidAction(
            "differs from the Idempotency-Key header; give one of them", field="key"
        )
    return action.model_copy(update={"key": key})


def key_prefix(request: Request) -> str | None:
    """The start of the keys of the jobs that a request makes, if it has an Idempotency-Key."""
    if (header := request.headers.get("idempotency-key")) is None:
        return None
    if not 0 < len(key := _key(header)) <= MAX_PREFIX:
        raise InvalidAction(f"Idempotency-Key: on this route, write 1 to {MAX_PREFIX} characters")
    return f"{key}/"


def _key(header: str) -> str:
    """Reads an Idempotency-Key, which the draft standard puts in quotes."""
    key = header.encode("latin-1").decode(errors="backslashreplace")
    if len(key) > 1 and key[0] == key[-1] == '"':
        return key[1:-1].replace('\\"', '"').replace("\\\\", "\\")
    return key


def _uploaded(gateway: Gateway, caller: Caller, where: str, given: dict[str, Any]) -> StoredContent:
    if len(given) > 1 or not isinstance(given["upload"], str):
        raise InvalidAction('write {"upload": "ID"}, with the id from POST /v1/files', field=where)
    upload = gateway.uploads.find(given["upload"])
    if not (upload and caller.sees(upload.tenant)):
        raise InvalidAction(
            f"no upload {quote(given['upload'])}; the id is wrong, or it has expired", field=where
        )
    content = gateway.uploads.content(upload)
    return _WhileWanted(content.content_reader, content.part)


class _WhileWanted(StoredContent):
    """An upload whose copying stops when the caller has gone."""

    def pieces(self) -> Iterator[bytes]:
        for piece in super().pieces():
            patience.check()
            yield piece
