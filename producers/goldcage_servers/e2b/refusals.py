"""Our errors, in the statuses and words from which E2B's SDKs choose their exceptions."""

import errno

from starlette.responses import JSONResponse, Response

from goldcage_core.contract.http.problems import retry_after
from goldcage_core.errors import FileError, SessionEnded, SessionNotFound
from goldcage_servers.gateway import problems
from goldcage_servers.gateway.callers import UnknownKey
from goldcage_servers.gateway.problems import Problem

_BY_ERRNO = {
    errno.ENOENT: 404,
    errno.EACCES: 403,
    errno.EPERM: 403,
    errno.ENOSPC: 507,
    errno.EDQUOT: 507,
}
# To the SDKs, 409 means "done already", and 400 a wrong argument.
_THEIRS = {408: 504, 409: 500, 413: 400, 422: 400}


def unsupported(what: str, mend: str = "leave it out") -> Problem:
    return Problem(400, f"Goldcage does not support {what}; {mend}")


def not_running(why: str) -> Problem:
    """Makes the refusal that the SDKs know, by "was not found", for that of a stopped sandbox."""
    return Problem(502, f"a running sandbox was not found: {why}")


def paused() -> Problem:
    return not_running("it is paused; connect to it, which resumes it")


def describe(error: BaseException, *, in_sandbox: bool) -> tuple[int, str]:
    """Gives the status and the message. `in_sandbox` is whether the request had a token."""
    ended = "the sandbox was killed or reached its end of life"
    if in_sandbox and isinstance(error, UnknownKey):  # A token goes when its sandbox does.
        error = not_running(f"{ended}, or the key that gave this token has ended")
    elif in_sandbox and isinstance(error, SessionEnded | SessionNotFound):
        error = not_running(f"{ended} ({error})")
    problem = problems.describe(error)
    status, message = problem["status"], problem["detail"]
    if isinstance(error, FileError):
        return _BY_ERRNO.get(error.errno or 0, 400), f"{error.filename}: {message}"
    if isinstance(error, SessionEnded):
        return 404, message
    if isinstance(error, Problem) and status == 409:  # A route's own, which means just that.
        return status, message
    return _THEIRS.get(status, status), message


def respond(error: BaseException, *, in_sandbox: bool) -> Response:
    status, message = describe(error, in_sandbox=in_sandbox)
    wait = retry_after({"status": status, "retry_after": getattr(error, "retry_after", 1)})
    headers = {"Retry-After": wait} if wait else {}
    return JSONResponse({"code": status, "message": message}, status, headers)
