"""One sandbox in a pool: how it is readied for its wait, and whether it is still fit for use."""

import time
from contextlib import suppress
from dataclasses import dataclass

from goldcage_core.errors import GoldcageError
from goldcage_workers.agent_link.channel import is_quiet
from goldcage_workers.agent_link.greeting import prepare
from goldcage_workers.agent_link.sandbox import Sandbox, SandboxStartError, Shape
from goldcage_workers.pools.demand import Model

KEPT_SECONDS = 3.0
WARM_SECONDS = 900.0
"""A paused sandbox cannot correct its clock, so none waits for longer."""
MAX_TURNS = 1000
MAX_GROWTH = 24 << 20
"""Memory that a kept sandbox may gain. It comes out of the next action's allowance."""

_PREPARE_PATIENCE = 120.0
_CLEAR_PATIENCE = 5.0

Kind = tuple[Model, str | None]
"""Entries of one kind are interchangeable."""


@dataclass(eq=False)
class Entry:
    """A sandbox, and what the pool knows of it."""

    sandbox: Sandbox
    shape: Model
    share: str | None = None
    first_bytes: int = 0
    held_bytes: int = 0
    turns: int = 0
    expires: float = 0

    @property
    def kind(self) -> Kind:
        return self.shape, self.share

    @property
    def may_be_kept(self) -> bool:
        return not self.sandbox.spoiled and self.turns < MAX_TURNS

    def warm(self) -> None:
        """Readies a never-used sandbox, and pauses it."""
        if isinstance(self.shape, Shape):
            prepare(self.sandbox.stream, _PREPARE_PATIENCE)
            self.sandbox.note_unused()
        self.sandbox.pause()
        self.first_bytes = self.held_bytes = max(1, self.sandbox.resident_bytes())
        self.expires = time.monotonic() + WARM_SECONDS

    def clear(self) -> bool:
        """Readies a kept sandbox for its batch's next action. Returns whether it can have one."""
        sandbox = self.sandbox
        with suppress(SandboxStartError, OSError):
            sandbox.hold_until(time.monotonic() + 2 * (_CLEAR_PATIENCE + KEPT_SECONDS))
            prepare(sandbox.stream, _CLEAR_PATIENCE)
            self.held_bytes = sandbox.resident_bytes()
            self.expires = time.monotonic() + KEPT_SECONDS
            return self.held_bytes - self.first_bytes <= MAX_GROWTH and not sandbox.out_of_memory()
        return False

    def sound(self) -> bool:
        """Says whether it has come through its wait unharmed."""
        try:
            self.sandbox.verify()
        except GoldcageError:
            return False
        return is_quiet(self.sandbox.stream)
