"""The routes that read and write a file's content, and the one that says that a sandbox runs."""

import posixpath
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

from starlette.responses import JSONResponse, Response

from goldcage import Result, Status
from goldcage_core.contract.content import Streamed
from goldcage_core.contract.ids import not_found
from goldcage_core.contract.operation_jobs import CONTENT
from goldcage_core.contract.operations import FileOperation, Read, Write
from goldcage_core.contract.options import MIB
from goldcage_core.ledger.content.uploads import Upload, returned_file
from goldcage_servers.e2b.sandbox import bodies, files
from goldcage_servers.e2b.sandbox.calls import sandbox_route
from goldcage_servers.e2b.sandbox.signatures import FileQuery
from goldcage_servers.e2b.sandboxes import Sandbox
from goldcage_servers.e2b.tenancy import behind
from goldcage_servers.gateway.problems import Problem
from goldcage_servers.gateway.steps import dropped_once_sent
from goldcage_servers.gateway.streaming import consume, download

IN_MEMORY = MIB
"""Bytes of a request's files that are held. The rest wait where uploads do."""
WAITING = 3600
"""Seconds for which they may."""

_METADATA = "x-metadata-"


async def health(sandbox: Sandbox) -> Response:
    return Response(status_code=204)


async def read(sandbox: Sandbox) -> Response:
    gateway, query = sandbox.tenancy.gateway, FileQuery.in_query(sandbox.tenancy.request)
    operation = Read.of(sandbox.path(query.path, sandbox.user(query.username)))
    result = await _perform(sandbox, operation)
    content = await gateway.call(returned_file, gateway.ledger.connection, result.job_id, CONTENT)
    if content is None:
        raise not_found(result.job_id)
    response = await download(gateway, content, operation.path)
    return dropped_once_sent(response, gateway, result.job_id)


async def write(sandbox: Sandbox) -> Response:
    """Writes the body's files in order, once all of them have come."""
    tenancy, gateway, request = sandbox.tenancy, sandbox.tenancy.gateway, sandbox.tenancy.request
    query, uploads, written = FileQuery.in_query(request), list[Upload](), []
    user = sandbox.user(query.username)
    metadata = {
        name.removeprefix(_METADATA): value
        for name, value in request.headers.items()
        if name.startswith(_METADATA)
    }
    attributes = {files.METADATA + name: value for name, value in metadata.items()}
    request.scope["goldcage.body"].allow_raw(gateway.uploads.largest, "")
    try:
        async with gateway.uploading[tenancy.tenant]:
            received = await consume(request, partial(_receive, sandbox, query.path, uploads))
        for name, content in received:
            operation = Write.of(path := sandbox.path(name, user), b"", attributes)
            await _write(sandbox, replace(operation, content=content), user)
            entry = {"name": posixpath.basename(path), "path": path, "type": "file"}
            written.append(entry | ({"metadata": metadata} if metadata else {}))
    finally:
        for upload in uploads:
            behind(gateway.call(gateway.uploads.delete, upload))
    return JSONResponse(written)


def _receive(
    sandbox: Sandbox, path: str, uploads: list[Upload], body: Iterator[bytes]
) -> list[tuple[str, bytes | Streamed]]:
    tenancy, gateway = sandbox.tenancy, sandbox.tenancy.gateway
    allowance, room = gateway.policy.allowance(tenancy.tenant), IN_MEMORY
    received: list[tuple[str, bytes | Streamed]] = []
    for name, pieces in bodies.files_in(body, tenancy.request.headers, gateway.uploads.largest):
        if not (name := path or name) or (path and received):
            raise Problem(400, "name one file in the query's 'path', or each in the form")
        start = bytearray()
        while len(start) <= room and (piece := next(pieces, None)) is not None:
            start += piece
        if len(start) <= room:
            room -= len(start)
            received.append((name, bytes(start)))
            continue
        whole = chain([bytes(start)], pieces)
        uploads.append(gateway.uploads.put(tenancy.tenant, whole, WAITING, allowance)[0])
        received.append((name, gateway.uploads.content(uploads[-1])))
    return received


async def _write(sandbox: Sandbox, operation: Write, user: str) -> None:
    try:
        await _perform(sandbox, operation.by(user, None))
    except PermissionError:
        if not sandbox.has_root:
            raise
        await files.give(sandbox, user, posixpath.dirname(operation.path), operation.path)
        await _perform(sandbox, operation)


async def _perform(sandbox: Sandbox, operation: FileOperation[Any]) -> Result:
    """Performs an operation whose content is too large to hold, and raises if it fails."""
    gateway, sessions = sandbox.tenancy.gateway, sandbox.tenancy.sessions
    large = isinstance(operation, Write) and not isinstance(operation.content, bytes)
    result: Result = await gateway.one(
        partial(sessions.run, sandbox.id, operation, None), large=large
    )
    if result.status != Status.SUCCEEDED:
        await gateway.call(sessions.answer, sandbox.id, operation, result)
    return result


ROUTES = [
    sandbox_route("GET", "/health", health),
    sandbox_route("GET", "/files", read),
    sandbox_route("POST", "/files", write),
]
