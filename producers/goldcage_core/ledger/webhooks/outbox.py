"""Webhooks that await delivery, and the secrets that sign them. Any number of senders is safe."""

import base64
import secrets
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass

from pydantic import Field

from goldcage_core.contract.ids import checked, not_found
from goldcage_core.contract.inbox import Inbox
from goldcage_core.errors import GoldcageError
from goldcage_core.ledger.records import Stored
from goldcage_core.ledger.redis.connection import RedisConnection, milliseconds
from goldcage_core.ledger.redis.listener import Listener

SECRET_PREFIX = "whsec_"
STATES = ("pending", "delivered", "failed")
ROUND = 50
"""Entries that one script leases, so that Redis is never blocked for long."""


class Notice(Stored):
    """A leased entry: what to tell, and whom."""

    id: str
    tenant: str
    url: str = Field(repr=False)
    receiver: str
    status: str
    exit_code: int | None = None
    risk: str
    key: str | None = None
    labels: dict[str, str]
    finished: int
    traceparent: str
    tries: int
    """This one included."""
    age: int
    """Milliseconds since the first try."""
    token: str


@dataclass(frozen=True)
class Shares:
    """How many deliveries one sender makes at once."""

    slots: int = 256
    per_tenant: int = 64
    per_receiver: int = 8


class Outbox:
    """Leases webhooks to senders, records their tries, and keeps the signing secrets."""

    def __init__(self, connection: RedisConnection) -> None:
        self._connection = connection

    def listen(self, inbox: Inbox) -> Listener:
        """Wakes `inbox` whenever an entry is added. The caller closes the listener."""
        listener = Listener(self._connection, "outbox")
        listener.add("due", inbox)
        return listener

    def lease(
        self, seconds: float, shares: Shares, in_hand: Collection[Notice] = ()
    ) -> tuple[list[Notice], float | None]:
        """Leases the due entries that there is room for, and says in how long the next is due."""
        self._connection.check_replicas()  # Or each lease would spend a try that is never made.
        busy = Counter(each.tenant for each in in_hand)
        busy.update(f"{each.tenant} {each.receiver}" for each in in_hand)
        (answer,) = self._connection.script(
            "outbox_lease",
            token=secrets.token_hex(8),
            lease=milliseconds(seconds),
            room=min(ROUND, shares.slots - len(in_hand)),
            busy=busy,
            patience=0,
            replicated=True,  # A failover must not undo a result that a webhook told of.
            **vars(shares),
        )
        notices = [Notice.model_validate(each) for each in answer["entries"]]
        return notices, answer["wait"] / 1000 if "wait" in answer else None

    def settle(self, notice: Notice, error: str | None = None, delay: float | None = None) -> None:
        """Ends a try. It failed if there is an `error`: for good, unless there is a `delay`."""
        self._connection.script(
            "outbox_settle",
            id=notice.id,
            token=notice.token,
            error=error,
            delay=None if delay is None else milliseconds(delay),
        )

    def resend(self, job_id: str) -> None:
        (answer,) = self._connection.script("outbox_resend", id=checked(job_id))
        if answer["outcome"] == "missing":
            raise not_found(job_id)
        if answer["outcome"] == "none":
            raise GoldcageError(f"job {job_id} asked for no webhook")
        if answer["outcome"] == "unfinished":
            raise GoldcageError(f"job {job_id} has not finished; its webhook is sent when it does")

    def totals(self, patience: float | None = None) -> dict[str, int]:
        """Counts those that are pending now, and those ever delivered or given up."""
        found = self._connection.call(
            lambda redis: redis.hmget(self._connection.key("outbox-totals"), STATES), patience
        )
        return {state: int(count or 0) for state, count in zip(STATES, found, strict=True)}

    def secrets(self, tenant: str) -> list[str]:
        """Gives the secrets that sign the tenant's webhooks, the newest first.

        One is made if there is none.
        """
        return self._signing(tenant, None)

    def rotate(self, tenant: str, overlap: float) -> str:
        """Gives a new secret. The older ones sign beside it for `overlap` seconds at most."""
        return self._signing(tenant, milliseconds(overlap))[0]

    def _signing(self, tenant: str, overlap: int | None) -> list[str]:
        fresh = SECRET_PREFIX + base64.b64encode(secrets.token_bytes(32)).decode()
        (found,) = self._connection.script(
            "signing", tenant=tenant, fresh=fresh, overlap=overlap, replicated=overlap is not None
        )
        return list(found)
