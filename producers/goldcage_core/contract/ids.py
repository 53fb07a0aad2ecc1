"""The ids of jobs and sessions, and the errors for one that names nothing."""

import re
import secrets

from goldcage_core.errors import JobNotFound, SessionNotFound
from goldcage_core.explain import quote

ID = re.compile(r"[0-9a-f]{24}")


def not_found(job_id: str) -> JobNotFound:
    return JobNotFound(f"no job {quote(job_id)}: the id is wrong, or it is past its `keep`")


def checked(job_id: str) -> str:
    """Keeps a caller's text from naming some other key."""
    if not (isinstance(job_id, str) and ID.fullmatch(job_id)):
        raise not_found(job_id)
    return job_id


def new_id() -> str:
    return secrets.token_hex(12)


def no_session(session_id: object) -> SessionNotFound:
    return SessionNotFound(
        f"no session {quote(session_id)}: the id is wrong, or it ended over a day ago"
    )
