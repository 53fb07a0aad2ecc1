"""A gateway's view of a job, as the client's own types. Fields from a later release are ignored."""

import hashlib
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import fields, replace
from datetime import datetime
from functools import cache, partial
from typing import Any

from goldcage._backends.base import Ended, Waiting
from goldcage._backends.calls import LOOK_AGAIN, OUTAGE_PAUSE
from goldcage._backends.http.link import Link
from goldcage_core.contract.json_bytes import from_content
from goldcage_core.contract.result import Attempt, EgressDecision, Files, Result, Timings, Usage
from goldcage_core.contract.status import Risk, Status
from goldcage_core.errors import GoldcageError, JobNotFound, Unavailable

View = Mapping[str, Any]


def standing(link: Link, view: View) -> Ended | Waiting:
    if Status(view["status"]).final:
        return finished(link, view)
    left = view["expires_in"]
    return Waiting(view["waiting_for"], view["no_pool"], LOOK_AGAIN if left is None else left)


def finished(link: Link, view: View) -> Ended:
    sources = {name: _source(link, view["id"], file) for name, file in view["files"].items()}
    decoded: dict[str, Any] = {
        "status": Status(view["status"]),
        "risk": Risk(view["risk"]),
        "stdout": from_content(view["stdout"]),
        "stderr": from_content(view["stderr"]),
        "files": Files(sources),
        "figures": tuple(b"".join(_source(link, view["id"], each)()) for each in view["figures"]),
        "attempts": [_attempt(each) for each in view["attempts"]],
        "egress": [_decision(each) for each in view["egress"]],
        "timings": Timings(**_known(Timings, view["timings"])),
        "usage": Usage(**_known(Usage, view["usage"])),
    }
    return Ended(
        Result(**_known(Result, view) | decoded),
        complete=not any(map(_apart, view["files"].values())),
    )


@cache
def _names(kind: Any) -> frozenset[str]:
    return frozenset(each.name for each in fields(kind))


def _known(kind: Any, view: View) -> dict[str, Any]:
    return {name: view[name] for name in _names(kind).intersection(view)}


def _attempt(view: View) -> Attempt:
    given: dict[str, Any] = _known(Attempt, view) | {"ending": Status(view["ending"])}
    for name in ("claimed_at", "began_at", "ended_at"):
        given[name] = view[name] and datetime.fromisoformat(view[name])
    return Attempt(**given)


def _decision(view: View) -> EgressDecision:
    return replace(EgressDecision(**_known(EgressDecision, view)), secrets=tuple(view["secrets"]))


def _apart(file: object) -> bool:
    return isinstance(file, dict) and "url" in file


def _source(link: Link, job_id: str, file: Any) -> Callable[[], Iterable[bytes]]:
    if _apart(file):
        return partial(_download, link, job_id, file)
    data = from_content(file)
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
            raise JobNotFound(
                f"the files of job {job_id} are gone; read them sooner, or raise its `keep`"
            ) from None
        except Unavailable:
            if time.monotonic() - heard >= link.patience:
                raise
            time.sleep(OUTAGE_PAUSE)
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
