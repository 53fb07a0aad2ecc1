"""The ids of jobs and sessions, and the errors for one that names nothing."""

import re
import secrets

from goldcage_core.errors import JobNotFound, SessionNotFound
from goldcage_core.explain import quote

ID = re.compile(r"[0-9a-f]{24}")


def not_found(job_id: str) -> JobNotFound:
    """Makes the error for an id that names no job."""
    message = f"no job {quote(job_id)}: the id is wrong, or it is past its `keep`"
    # What is no id at all is a caller's text, of any length, and must not travel on as one.
    return JobNotFound(message, job_id if is_id(job_id) else "")


def files_gone(job_id: str) -> JobNotFound:
    """Makes the error for files that were asked for after their job had gone."""
    message = f"the files of job {job_id} are gone; read them sooner, or raise its `keep`"
    return JobNotFound(message, job_id)


def is_id(value: object) -> bool:
    """Says whether the value has the form of a job's or a session's id."""
    return isinstance(value, str) and bool(ID.fullmatch(value))


def checked(job_id: str) -> str:
    """Gives the id back if it is well formed, so that a caller's text can name no other key."""
    if not is_id(job_id):
        raise not_found(job_id)
    return job_id


def new_id() -> str:
    """Makes a random id."""
    return secrets.token_hex(12)


def no_session(session_id: object) -> SessionNotFound:
    """Makes the error for an id that names no session."""
    return SessionNotFound(
        f"no session {quote(session_id)}: the id is wrong, or it ended over a day ago"
    )
