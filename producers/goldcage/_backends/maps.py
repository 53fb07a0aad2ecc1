"""What a `map` gives its backend, and what it is given back."""

import hashlib
import secrets
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from goldcage_core.contract.action import Action
from goldcage_core.contract.status import Risk


@dataclass(frozen=True, eq=False)
class Item:
    """An action of a `map`. Its id is made first, so that sending it twice makes one job."""

    id: str
    index: int
    action: Action


@dataclass(frozen=True)
class Group:
    """What the actions of one `map` have in common."""

    name: str | None
    share_kernel: bool
    nonce: str = field(default_factory=lambda: secrets.token_hex(12))

    @cached_property
    def lane(self) -> str:
        # A resumed batch is the same batch.
        return hashlib.sha256((self.name or self.nonce).encode()).hexdigest()[:24]


class Placed(NamedTuple):
    """The job that an action of a `map` became."""

    id: str | None
    """None if a named batch has delivered this action already."""
    created: bool
    risk: Risk
    no_pool: str | None
