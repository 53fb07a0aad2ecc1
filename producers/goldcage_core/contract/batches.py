"""A named batch, and a result that a `map` has handed to its caller."""

from dataclasses import dataclass
from datetime import datetime
from typing import TypedDict


class Delivery(TypedDict):
    """A result that a `map` has handed over. A `brief` one need not be kept for long."""

    id: str
    index: int
    brief: bool


@dataclass(frozen=True, kw_only=True)
class Batch:
    """A named batch, and how far it has come."""

    tenant: str
    name: str
    created_at: datetime
    undelivered: int
    delivered: dict[str, int]
    """By status."""
