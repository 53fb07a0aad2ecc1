"""Addresses of sessions' ports. Redis holds only their digests (addresses.lua).

An address's secret is the first label of its host name: `gca-` and 160 random bits.
"""

import hashlib
import json
import re
import secrets
from typing import NamedTuple

from goldcage_core.contract.addresses import MAX_ADDRESSES
from goldcage_core.errors import GoldcageError, QuotaExceeded
from goldcage_core.ledger.records import Stored
from goldcage_core.ledger.redis.connection import RedisConnection, milliseconds
from goldcage_core.ledger.sessions.records import SessionRecord

VERSION = 1
LABEL = re.compile(r"gca-[0-9a-f]{40}")
ANNOUNCED_FOR = 120
"""Seconds for which a gateway's word on where addresses are served holds."""
NO_DOMAIN = (
    "no gateway serves addresses; the operator must set preview_domain under [gateway] "
    "(GOLDCAGE_GATEWAY_PREVIEW_DOMAIN), as `goldcage dev` does. session.connect needs none"
)


class Address(Stored):
    """The record of an address. Times are milliseconds on Redis's clock."""

    version: int
    session: str
    port: int
    expires: int
    key_id: str | None = None
    """The key that made it, unless a client of Redis did."""


class Found(NamedTuple):
    """An address that is in force."""

    address: Address
    session: SessionRecord
    seconds_left: float


class Addresses:
    """Makes and finds addresses. A `pattern` is a URL with `*` in place of the secret label."""

    def __init__(self, connection: RedisConnection) -> None:
        self._connection = connection

    def announce(self, pattern: str) -> None:
        """Tells clients of Redis, who know no gateway, where addresses are served."""
        said = json.dumps({"version": VERSION, "pattern": pattern})
        self._connection.call(
            lambda redis: redis.set(self._connection.key("previews"), said, ex=ANNOUNCED_FOR)
        )

    def pattern(self) -> str | None:
        """Gives what a gateway announced last, if any has of late."""
        said = self._connection.call(lambda redis: redis.get(self._connection.key("previews")))
        return json.loads(said)["pattern"] if said else None

    def create(
        self, session_id: str, port: int, seconds: float, pattern: str, key_id: str | None = None
    ) -> str | None:
        """Makes an address, which cannot be had again. It gives None if the session has ended."""
        label = f"gca-{secrets.token_hex(20)}"
        new = {"version": VERSION, "session": session_id, "port": port}
        (answer,) = self._connection.script(
            "addresses",
            sha256=_digest(label),
            new=new | ({"key_id": key_id} if key_id else {}),
            lasts=milliseconds(seconds),
            most=MAX_ADDRESSES,
            replicated=True,
        )
        if "wait" in answer:
            raise QuotaExceeded(
                f"a session may have {MAX_ADDRESSES} addresses at once; "
                "use one again, or wait for one to expire",
                answer["wait"] / 1000,
            )
        return pattern.replace("*", label) if answer else None

    def find(self, label: str) -> Found | None:
        """Finds the address, unless it has expired, or its session or its key has ended."""
        (answer,) = self._connection.script("addresses", sha256=_digest(label))
        if not answer:
            return None
        # A later version may restrict an address in a way that this one would not enforce.
        if answer["address"]["version"] > VERSION:
            raise GoldcageError("the address was made by a newer Goldcage; upgrade this gateway")
        return Found(
            Address.model_validate(answer["address"]),
            SessionRecord.model_validate(answer["session"]),
            answer["left"] / 1000,
        )


def _digest(label: str) -> str:
    return hashlib.sha256(label.encode()).hexdigest()
