"""What a gateway's fronts must remember between requests, as any gateway may get the next.

An annotation is a named text of a subject. A subject is a session, whose end removes them, or an id
of the front's own, whose annotations expire.
"""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from goldcage_core.contract.ids import is_id, no_session
from goldcage_core.errors import QuotaExceeded
from goldcage_core.ledger.redis.connection import RedisConnection, milliseconds

MAX_ANNOTATIONS = 256
"""Of one subject."""
MAX_SUBJECTS = 10_000
"""Of one tenant, besides its sessions."""


class Expiry(NamedTuple):
    """Whose a subject is that is no session, and for how long it outlasts its last change."""

    tenant: str
    seconds: float


class Annotations:
    """Reads and changes annotations. The caller has checked whose the subject is."""

    def __init__(self, connection: RedisConnection) -> None:
        self._connection = connection

    def read(self, subject: str, start: str) -> dict[str, str]:
        """Gives those whose names begin with `start`."""
        return self._script(subject, start=start) if is_id(subject) else {}

    def get(self, subject: str, name: str) -> str | None:
        return self.read(subject, name).get(name)

    def put(self, subject: str, texts: Mapping[str, str], expiry: Expiry | None = None) -> None:
        self._script(subject, expiry, put=dict(texts))

    def put_first(self, subject: str, name: str, text: str, expiry: Expiry | None = None) -> str:
        """Stores the text unless the name has one, and gives whichever it then has."""
        terms: dict[str, Any] = {"keep_first": True, "start": name, "replicated": True}
        return self._script(subject, expiry, put={name: text}, **terms)[name]

    def remove(self, subject: str, name: str) -> None:
        self._script(subject, remove=name)

    def of_all_sessions(self, start: str) -> Iterator[str]:
        """Yields the texts, of every live session, whose names begin with `start`."""
        cursor = "0"
        while True:
            (page,) = self._connection.script("annotations", cursor=cursor, start=start)
            for found in (page["found"] or {}).values():
                yield from (found or {}).values()
            if (cursor := page["cursor"]) == "0":
                return

    def _script(self, subject: str, expiry: Expiry | None = None, **args: Any) -> dict[str, str]:
        if expiry:
            args |= {"tenant": expiry.tenant, "lasts": milliseconds(expiry.seconds)}
        (answer,) = self._connection.script(
            "annotations", subject=subject, most=MAX_ANNOTATIONS, most_subjects=MAX_SUBJECTS, **args
        )
        if not answer:
            raise no_session(subject)
        if answer.get("full"):
            raise QuotaExceeded(
                f"a sandbox may have {MAX_ANNOTATIONS} contexts, watches and keys in use, and a "
                f"tenant {MAX_SUBJECTS:,} recent builds and uploads; remove some, or wait"
            )
        return answer["found"] or {}
