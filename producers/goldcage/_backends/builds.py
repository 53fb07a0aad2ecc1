"""Building a tenant's image, whichever way the fleet is reached."""

import os
import tempfile
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

from goldcage._backends.base import Backend
from goldcage._backends.calls import Call, Deadline, Sleep
from goldcage._backends.sessions import result_of
from goldcage_core import dockerfile
from goldcage_core.contract import build_jobs
from goldcage_core.contract.build_jobs import Build
from goldcage_core.contract.images import ImageInfo
from goldcage_core.contract.inbox import Inbox
from goldcage_core.contract.result import LogChunk
from goldcage_core.dockerfile.context import pack
from goldcage_core.errors import InvalidAction
from goldcage_core.explain import quote
from goldcage_core.patience import check

Given = Mapping[str, Any]
"""The arguments of `Client.submit_build`, by name."""


def named(*values: Any) -> Given:
    """Names the clients' arguments, of which the last is the job's options."""
    *own, options = values
    names = ("name", "context", "dockerfile", "source", "build_args", "target", "cache")
    return {**options, **dict(zip(names, own, strict=True))}


def submit(backend: Backend[Any], given: Given) -> str:
    """Checks the Dockerfile, packs its context and queues the build. Gives the job's id."""
    folder, file = _folder(given.get("context")), given.get("dockerfile")
    if isinstance(file, str) and len(file.split()) == 1:
        problem = f"text is the Dockerfile itself; for a file, give Path({quote(file)})"
        raise InvalidAction(problem, field="dockerfile")
    if folder and file is None and given.get("source") is None:
        file = folder / "Dockerfile"
    path = Path(file) if isinstance(file, os.PathLike) else None
    saved = path or (file.encode(errors="surrogatepass") if isinstance(file, str) else file)
    text = dockerfile.read(saved) if isinstance(saved, Path | bytes) else saved
    build = Build.of({**given, "dockerfile": text})
    dockerfile.check(build.recipe(), None)
    action = build.as_action(None, given)  # Before a large context is packed in vain.
    if not folder:
        return backend.submit_build(build, action)
    with tempfile.TemporaryDirectory(prefix="goldcage-context-") as scratch:
        pack(folder, context := Path(scratch, "context.tar"), path or folder / "Dockerfile")
        check()
        return backend.submit_build(build, build.as_action(context, given))


def run(
    backend: Backend[Any], given: Given, wait: float | None, follow: bool, inbox: Inbox
) -> Call[LogChunk | ImageInfo]:
    """Builds an image and yields it, after its output if `follow`."""
    deadline = Deadline(wait)
    job_id = submit(backend, given)
    with backend.cancelled_if_left(job_id, bool(given.get("key"))):
        if follow:
            with closing(backend.logs(job_id, True, inbox)) as chunks:
                for each in chunks:
                    yield deadline.sleep(each.seconds) if isinstance(each, Sleep) else each
                    if deadline.passed:
                        break
        result = yield from result_of(backend._await(job_id, deadline, inbox))
    yield build_jobs.answer(result)


def _folder(context: object) -> Path | None:
    if context is None:
        return None
    if not (isinstance(context, str | os.PathLike) and os.path.isdir(context)):
        problem = f"{quote(str(context))} is not a folder; give the one that COPY reads from"
        raise InvalidAction(problem, field="context")
    return Path(context)
