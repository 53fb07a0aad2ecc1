"""How a caller waits for longer than its own timeout: it is redirected, with a ticket.

verl gives up on a silent server, and has only three tries. But it follows redirects, and times
each request apart. The ticket is in its jobs' idempotency keys, so any gateway picks them up.
"""

import re
import secrets
from dataclasses import dataclass
from typing import Self

from goldcage import InvalidAction

TURNS = 20
"""Requests in one call. HTTP libraries commonly follow 20 or 30 redirects."""
LONGEST_PAUSE = 4
"""Seconds before a refused caller is sent round again. A silent Redis may have taken five."""


@dataclass(frozen=True)
class Ticket:
    call: str
    turn: int = 1

    @classmethod
    def read(cls, text: str | None) -> Self:
        """Reads the ticket in an address, or gives a new one to a caller who has none."""
        if text is None:
            return cls(secrets.token_hex(12))
        if not (found := re.fullmatch(r"([0-9a-f]{24})-([1-9][0-9]?)", text)):
            raise InvalidAction("is not one that a gateway gave; leave it out", field="ticket")
        return cls(found[1], int(found[2]))

    @property
    def is_last(self) -> bool:
        return self.turn >= TURNS

    @property
    def following(self) -> str:
        return f"{self.call}-{self.turn + 1}"
