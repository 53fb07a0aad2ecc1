"""Our exceptions as RFC 9457 problem documents, and back. The types are promised for ever."""

import math
from collections.abc import Mapping
from typing import Any

from goldcage_core import errors
from goldcage_core.errors import GoldcageError

PREFIX = "urn:goldcage:"
MEDIA_TYPE = "application/problem+json"

# Each type's status, title, and the exception that a client raises for it.
TYPES: dict[str, tuple[int, str, type[GoldcageError]]] = {
    # An exception is sent as the first type that it is an instance of.
    "quota-exceeded": (429, "The tenant is at its quota", errors.QuotaExceeded),
    "overloaded": (429, "The fleet is full", errors.Overloaded),
    "invalid": (422, "The request was refused as written", errors.InvalidAction),
    "unauthenticated": (401, "A valid key is needed", errors.AuthenticationError),
    "misconfigured": (500, "The gateway is set up wrongly", errors.ConfigError),
    "session-paused": (409, "The session is paused", errors.SessionPaused),
    "unavailable": (503, "The fleet cannot be reached", errors.Unavailable),
    "key-conflict": (409, "The idempotency key is taken", errors.KeyConflict),
    "job-not-found": (404, "No such job", errors.JobNotFound),
    "session-not-found": (404, "No such session", errors.SessionNotFound),
    "image-not-found": (404, "No such image", errors.ImageNotFound),
    "snapshot-not-found": (404, "No such snapshot", errors.SnapshotNotFound),
    "snapshot-damaged": (409, "The snapshot is damaged", errors.SnapshotDamaged),
    "session-ended": (409, "The session has ended", errors.SessionEnded),
    "port-closed": (409, "Nothing listens on the port", errors.PortClosed),
    "process-ended": (409, "The process has ended", errors.ProcessEnded),
    "stream-broken": (502, "The session's worker does not answer", errors.StreamBroken),
    "wait-timeout": (408, "The wait ran out", errors.WaitTimeout),
    "file-error": (409, "The session could not use the path", errors.FileError),
    "conflict": (409, "That cannot be done as things stand", GoldcageError),
    # These arise only in the gateway.
    "malformed": (400, "The request cannot be read", errors.InvalidAction),
    "forbidden": (403, "The key may not do that", errors.ConfigError),
    "not-found": (404, "Nothing is there", GoldcageError),
    "method-not-allowed": (405, "The route has no such method", GoldcageError),
    "too-slow": (408, "The request took too long to arrive", errors.Unavailable),
    "too-large": (413, "The body is too large", errors.InvalidAction),
    "head-too-large": (431, "The headers are too large", errors.InvalidAction),
    "rate-limited": (429, "Too many requests", errors.Overloaded),
    "internal": (500, "The gateway failed", GoldcageError),
}
# The exceptions' fields that travel as members of the document.
_FACTS = ("job_id", "session_id", "waited", "retry_after", "field", "ceiling", "errno", "filename")
# These repeat parts of the message, and so stay behind if that is not public.
_PHRASES = ("reason", "summary", "problem")


def document(kind: str, detail: str, **details: object) -> dict[str, Any]:
    status, title, _ = TYPES[kind]
    return {"type": PREFIX + kind, "title": title, "status": status, "detail": detail, **details}


def from_error(error: GoldcageError) -> dict[str, Any]:
    kind = next(kind for kind, (_, _, of) in TYPES.items() if isinstance(error, of))
    said = error.strerror if isinstance(error, errors.FileError) else error.public_message
    detail = said or str(error)
    names = _FACTS if error.public_message else _FACTS + _PHRASES
    facts = {name: getattr(error, name, None) for name in names}
    news = {name: fact for name, fact in facts.items() if fact not in (None, "", detail)}
    return document(kind, detail, **news)


def to_error(problem: Mapping[str, Any]) -> GoldcageError:
    """Turns a problem document into its exception.

    A type from a later release is known by its status.
    """
    kind = str(problem.get("type")).removeprefix(PREFIX)
    if kind not in TYPES:
        by_status = {422: "invalid", 429: "overloaded", 503: "unavailable"}
        kind = by_status.get(problem.get("status", 0), "internal")
    of = TYPES[kind][2]
    detail = str(problem.get("detail") or problem.get("title") or "the gateway gave no reason")
    if of is errors.FileError:
        return errors.file_error(problem.get("errno", 0), problem.get("filename", ""), detail)
    error = of(detail)
    for name in _FACTS + _PHRASES:
        if name in problem and name in vars(error):
            setattr(error, name, problem[name])
    return error


def retry_after(problem: Mapping[str, Any]) -> str | None:
    """The header's value, for a problem that passes."""
    if problem["status"] in (429, 503):
        return str(max(1, math.ceil(problem.get("retry_after", 1))))
    return None
