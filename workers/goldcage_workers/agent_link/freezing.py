"""Brings a session's stream to rest, so that its sandbox can be checkpointed."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from goldcage_workers.agent_link.carrying import FrozenState
from goldcage_workers.agent_link.channel import Channel
from goldcage_workers.agent_link.exchange import LOAD_PATIENCE
from goldcage_workers.agent_link.running import Running
from goldcage_workers.agent_link.sandbox import Sandbox


@dataclass(frozen=True)
class Frozen:
    """A session whose agent does nothing. Its programs run on, but reach nothing outside."""

    _state: FrozenState
    leave: Callable[[], None]
    """Kills the sandbox. Each command that is under way, or comes later, raises `Carried`."""

    @property
    def state(self) -> dict[str, Any]:
        """What the `Stepper` of a restored sandbox is to be given, as JSON."""
        return self._state.model_dump(mode="json")


@contextmanager
def at_rest(
    sandbox: Sandbox, channel: Channel, running: Running, *, settled: bool
) -> Iterator[None]:
    """Freezes the agent for the block. If `settled`, all that it sent has been dealt with."""
    link = channel.link
    while True:
        with channel.turn():
            with link.lock:
                link.freeze(link.now() + LOAD_PATIENCE)
            try:
                if not settled or running.settle():
                    yield
                    return
            finally:
                with link.lock:
                    link.thaw(sandbox.stream)
        running.await_collections()
