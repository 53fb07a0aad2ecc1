"""A worker's wait for a message. It takes the message, so that a job wakes one worker only."""

import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from goldcage_core.ledger.redis.connection import RedisConnection
from goldcage_core.ledger.redis.urls import SOCKET_TIMEOUT

BLOCK = 60
"""Seconds of one wait on Redis. It is the heartbeat that notices a dead link sooner."""
UNDER_WAY = 0.25
"""Seconds in which a wait that was sent may not have reached Redis."""


@dataclass(frozen=True)
class Taken:
    """A message that is off its queue. The reaper resends one that is not claimed or given back."""

    queue: str
    job_id: str
    more: bool
    """Whether other messages were left, for which nobody was waiting."""


class Messages:
    """Makes waits, and tells them when they may have gone deaf."""

    def __init__(self, connection: RedisConnection) -> None:
        self._connection = connection
        self._doubted: dict[str, float] = {}

    def wait(self) -> "Wait":
        return Wait(self._connection, self._doubted)

    def doubt(self, queues: Iterable[str], since: float) -> None:
        """Ends the waits on these queues that began before `since`, and are still unanswered."""
        self._doubted.update(dict.fromkeys(queues, since))

    def give_back(self, taken: Taken) -> None:
        """Puts a message back at the head of its queue, where it wakes the next worker."""
        self._connection.script("give_back", queue=taken.queue, id=taken.job_id, patience=0)


class Wait:
    """One thread's wait for a message from any of several queues, on a connection of its own.

    While it has `queues`, Redis may hand it a message, so its owner must keep calling `take`.
    """

    def __init__(self, connection: RedisConnection, doubted: dict[str, float]) -> None:
        self.queues: Sequence[str] = ()
        self._connection, self._doubted = connection, doubted
        pool = connection.redis.connection_pool
        self._link: Any = pool.connection_class(**pool.connection_kwargs)
        self._began = 0.0

    def begin(self, queues: Sequence[str]) -> None:
        """Joins the workers that wait, who are served in turn. Earlier queues come first."""
        lists = [self._connection.key("mq", queue) for queue in queues]
        commands = ("BLPOP", *lists, BLOCK), ("EXISTS", *lists)
        with self._connection.explained():
            self._link.send_packed_command(self._link.pack_commands(commands), check_health=False)
        self.queues, self._began = queues, time.monotonic()

    def take(self, seconds: float) -> Taken | None:
        """Gives the message, if one comes within `seconds`."""
        deaf = self._deaf()  # Judged first, so that an answer on its way has time to arrive.
        try:
            with self._connection.explained():
                if not self._link.can_read(seconds):
                    if deaf:
                        self.end()
                    return None
                popped, more = self._link.read_response(), self._link.read_response()
        except BaseException:
            self.end()
            raise
        self.queues = ()
        if not popped:
            return None
        name, job_id = (each.decode(errors="replace") for each in popped)
        return Taken(name.removeprefix(self._connection.key("mq", "")), job_id, bool(more))

    def end(self) -> None:
        """Stops waiting, by hanging up."""
        self.queues = ()
        self._link.disconnect()

    def _deaf(self) -> bool:
        if time.monotonic() > self._began + BLOCK + SOCKET_TIMEOUT:
            return True
        return any(self._doubted.get(queue, 0) > self._began + UNDER_WAY for queue in self.queues)
