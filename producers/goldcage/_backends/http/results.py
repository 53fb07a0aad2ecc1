"""Turns a gateway's view of a job into the client's own types."""

import hashlib
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import datetime
from functools import partial
from typing import Any

from goldcage._backends.calls import LOOK_AGAIN, OUTAGE_PAUSE
from goldcage._backends.http.link import Link
from goldcage._backends.waiting import Ended, Waiting
from goldcage_core.contract import tolerance
from goldcage_core.contract.displays import PNG, Display
from goldcage_core.contract.ids import files_gone
from goldcage_core.contract.result import (
    Attempt,
    Cut,
    EgressDecision,
    ExceptionInfo,
    Files,
    Result,
    Timings,
    Usage,
)
from goldcage_core.contract.status import Status
from goldcage_core.contract.tolerance import known_fields
from goldcage_core.errors import GoldcageError, JobNotFound, Unavailable
from goldcage_core.patience import pause

View = Mapping[str, Any]


def standing(link: Link, view: View) -> Ended | Waiting:
    """Reads a job's result, or else why it has none yet."""
    if _status(view).final:
        return finished(link, view)
    left = view["expires_in"]
    return Waiting(view["waiting_for"], view["no_pool"], LOOK_AGAIN if left is None else left)


def finished(link: Link, view: View) -> Ended:
    """Reads a finished job's result. Files that it only links to are fetched when they are read."""
    sources = {name: _source(link, view["id"], file) for name, file in view["files"].items()}
    figures = tuple(b"".join(_source(link, view["id"], each)()) for each in view["figures"])
    raised = view.get("exception")
    decoded: dict[str, Any] = {
        "status": _status(view),
        "risk": tolerance.risk(view["risk"]),
        "stdout": tolerance.content(view["stdout"]),
        "stderr": tolerance.content(view["stderr"]),
        "cuts": {name: Cut(**known_fields(Cut, cut)) for name, cut in view.get("cuts", {}).items()},
        "files": Files(sources),
        "figures": figures,
        "displays": _displays(view, figures),
        "exception": raised and ExceptionInfo(**known_fields(ExceptionInfo, raised)),
        "attempts": [_attempt(each) for each in view["attempts"]],
        "egress": [_decision(each) for each in view["egress"]],
        "timings": Timings(**known_fields(Timings, view["timings"])),
        "usage": Usage(**known_fields(Usage, view["usage"])),
    }
    return Ended(
        Result(**known_fields(Result, view) | decoded),
        complete=not any(map(_apart, view["files"].values())),
    )


def _status(view: View) -> Status:
    """Reads a job's status. Only an unfinished job says what it is waiting for."""
    return tolerance.status(view["status"], finished=view.get("waiting_for") is None)


def _displays(view: View, figures: tuple[bytes, ...]) -> tuple[Display, ...]:
    """A gateway of an earlier release tells only of figures."""
    return tuple(
        Display({name: tolerance.content(content) for name, content in each.items()})
        for each in view.get("displays", [{PNG: figure} for figure in figures])
    )


def _attempt(view: View) -> Attempt:
    given = known_fields(Attempt, view)
    given["ending"] = tolerance.status(view["ending"], finished=bool(view["ended_at"]))
    for name in ("claimed_at", "began_at", "ended_at"):
        given[name] = view[name] and datetime.fromisoformat(view[name])
    given["usage"] = Usage(**known_fields(Usage, view.get("usage", {})))
    return Attempt(**given)


def _decision(view: View) -> EgressDecision:
    given = known_fields(EgressDecision, view)
    given["secrets"] = tuple(view["secrets"])
    return EgressDecision(**given)


def _apart(file: object) -> bool:
    return isinstance(file, dict) and "url" in file


def _source(link: Link, job_id: str, file: Any) -> Callable[[], Iterable[bytes]]:
    if _apart(file):
        return partial(_download, link, job_id, file)
    data = tolerance.content(file)
    return partial(tuple, [data])


def _download(link: Link, job_id: str, file: View) -> Iterator[bytes]:
    """In flat memory. After a drop it goes on from where it was."""
    path = file["url"]
    if not path.startswith("/v1/"):  # The key goes nowhere else.
        raise GoldcageError(f"the gateway put a file of job {job_id} at another address")
    digest, had, heard = hashlib.sha256(), 0, time.monotonic()
    while had < file["size"]:
        try:
            for piece in _from(link, path, had):
                digest.update(piece)
                had += len(piece)
                yield piece
                heard = time.monotonic()
            if had < file["size"]:
                raise Unavailable(f"a file of job {job_id} keeps arriving cut short")
        except JobNotFound:
            raise files_gone(job_id) from None
        except Unavailable:
            if time.monotonic() - heard >= link.patience:
                raise
            pause(OUTAGE_PAUSE)
    if digest.hexdigest() != file["sha256"]:
        raise GoldcageError(f"a file of job {job_id} was damaged on its way")


def _from(link: Link, path: str, offset: int) -> Iterator[bytes]:
    headers = {"Range": f"bytes={offset}-"} if offset else {}
    with link.stream("GET", path, headers=headers) as response:
        skip = 0 if response.status_code == 206 else offset
        for piece in response.iter_bytes():
            if len(piece) > skip:
                yield piece[skip:]
            skip = max(0, skip - len(piece))
