"""What goes into the job that reads, writes or lists a session's files, and what comes out."""

import json
import os
from typing import Any

from goldcage_core.contract.content import whole_or_streamed
from goldcage_core.contract.options import MAX_FILE_BYTES
from goldcage_core.contract.result import FileInfo, Result
from goldcage_core.contract.status import Status
from goldcage_core.errors import GoldcageError, InvalidAction, file_error
from goldcage_core.explain import quote

CONTENT = "content"
"""The job's one returned file: the bytes that were read, or a listing as JSON."""


def a_path(path: object) -> str:
    text = os.fspath(path) if isinstance(path, os.PathLike) else path
    if not isinstance(text, str):
        raise InvalidAction(f"must be text, not {type(path).__name__}", field="path")
    return text


def a_limit(limit: object) -> int | None:
    if limit is None or (isinstance(limit, int) and not isinstance(limit, bool) and limit >= 0):
        return limit
    raise InvalidAction(f"must be 0 or more bytes, or None; not {quote(limit)}", field="limit")


def as_bytes(content: object) -> bytes:
    try:
        data = whole_or_streamed(content)
    except ValueError as error:
        raise InvalidAction(str(error), field="content") from None
    if len(data) > MAX_FILE_BYTES:
        raise InvalidAction(
            "is over 64 MiB; send it as one of a step's `files` instead", field="content"
        )
    return bytes(data)


def file_outcome(op: str, path: str, result: Result) -> Any:
    """The bytes, None, or the listing. A failed job's exit code is the errno."""
    if result.status == Status.FAILED and result.exit_code:
        raise file_error(result.exit_code, path)
    if result.status != Status.SUCCEEDED:
        kind = InvalidAction if result.status == Status.DENIED else GoldcageError
        raise kind(f"cannot {op} {quote(path)}: {result.error or f'its job ended {result.status}'}")
    if op == "write":
        return None
    content = result.files[CONTENT]
    if op == "read":
        return content
    return [FileInfo(name, kind, size) for name, kind, size, *_ in json.loads(content)]
