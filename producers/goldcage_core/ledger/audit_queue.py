"""The events that wait in Redis for a worker to write them to its audit log (_audit.lua)."""

import logging
import secrets
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from goldcage_core.contract.action import Action
from goldcage_core.errors import GoldcageError, InvalidAction, Overloaded, QuotaExceeded
from goldcage_core.ledger.records import Stored, Used
from goldcage_core.ledger.redis.connection import RedisConnection

log = logging.getLogger(__name__)

BRIEFLY = 0.03
"""Seconds of patience that allow for a stale connection. A refusal does not wait for Redis."""
LONGEST_REASON = 300


class Event(Stored):
    """Something that the ledger or a producer saw, and no worker did."""

    event: str
    at: int
    serial: int
    tenant: str
    job_id: str | None = None
    attempt: int | None = None
    session: str | None = None
    session_state: str | None = None
    risk: str | None = None
    refusal: str | None = None
    reason: str | None = None
    of: str | None = None
    count: int | None = None
    used: Used | None = None


class Loan(Stored):
    """Events that one worker is to write. They stay in Redis until it says that it has."""

    number: str
    events: list[Event]


class AuditQueue:
    """Takes refusals in, and lends all waiting events to workers."""

    def __init__(self, connection: RedisConnection) -> None:
        self._connection = connection

    @contextmanager
    def judging(self, tenant: str) -> Iterator[None]:
        """Surrounds the policy's decision, and records it if it is a refusal."""
        try:
            yield
        except InvalidAction as error:
            self.refused([(tenant, error)], by_policy=True)
            raise

    def refused(
        self, refusals: Sequence[tuple[str, GoldcageError]], *, by_policy: bool = False
    ) -> None:
        """Records those of the tenants' errors that are refusals. It never raises."""
        events = [
            {"event": "refused", "tenant": tenant, "refusal": kind, "reason": why[:LONGEST_REASON]}
            for tenant, error in refusals
            for kind, why in _in_our_words(error, by_policy)
        ]
        if not events:
            return
        patience = BRIEFLY if self._connection.reached else 0
        try:
            self._connection.script(
                "refused", call=secrets.token_hex(8), events=events, patience=patience
            )
        except GoldcageError as error:
            log.debug("a refusal is not in the audit log", extra={"cause": str(error)})

    def take(self, worker: str, written: str | None, *, leaving: bool = False) -> Loan | None:
        """Settles the loan that has been `written`, and gives the next, if there is one."""
        (answer,) = self._connection.script(
            "audit_take", worker=worker, written=written, leaving=leaving, patience=0
        )
        return Loan.model_validate(answer) if answer else None


def _in_our_words(error: GoldcageError, by_policy: bool) -> Iterator[tuple[str, str]]:
    """A message about a field may quote the caller's text, so only the field is named."""
    if isinstance(error, Overloaded):
        kind = "quota" if isinstance(error, QuotaExceeded) else "room"
        yield kind, error.public_message or str(error)
    elif isinstance(error, InvalidAction):
        kind = "policy" if by_policy else "invalid"
        if error.field in (*Action.model_fields, "command", "wasm", "idle", "lifetime"):
            yield kind, f"its {error.field} is not allowed"
        else:
            yield kind, error.problem if by_policy and not error.field else "it is not allowed"
