"""What a live stream leads to in a session, and how many streams there may be."""

from dataclasses import dataclass

from goldcage_core.contract.ids import checked
from goldcage_core.errors import InvalidAction
from goldcage_core.explain import quote

MAX_STREAMS = 512
"""Of one session at once, to its ports and processes together."""
MAX_MESSAGE = 256 << 10
"""Bytes of one WebSocket message to or from a gateway."""
NO_RESUME = "no-resume"
"""What a request for a stream prefers if it must leave a paused session paused."""
PING_EVERY = 20
"""Seconds between a gateway's pings."""
SILENT_PINGS = 3
"""For how many of those either end of a WebSocket may send nothing, before the other leaves."""


@dataclass(frozen=True)
class Port:
    """A TCP port on the sandbox's loopback address."""

    number: int

    def __post_init__(self) -> None:
        if type(self.number) is not int or not 0 < self.number < 65536:
            raise InvalidAction(
                f"must be a whole number from 1 to 65535, not {quote(self.number)}", field="port"
            )


@dataclass(frozen=True)
class Attach:
    """The input and output of a running process, in the messages of contract/attach.py."""

    job_id: str

    def __post_init__(self) -> None:
        checked(self.job_id)


Target = Port | Attach
