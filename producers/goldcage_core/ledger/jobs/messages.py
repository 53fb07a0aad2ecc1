"""A worker's wait for a message. It takes the message, so that a job wakes one worker only."""

import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import redis

from goldcage_core.ledger.jobs import aside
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
    """Makes waits, tells them when they may have gone deaf, and passes on what a worker refuses."""

    def __init__(self, connection: RedisConnection) -> None:
        self._connection = connection
        self._doubted: dict[str, float] = {}

    def wait(self, worker: str) -> "Wait":
        return Wait(self._connection, worker, self._doubted)

    def doubt(self, queues: Iterable[str], since: float) -> None:
        """Ends the waits on these queues that began before `since`, and are still unanswered."""
        self._doubted.update(dict.fromkeys(queues, since))

    def give_back(self, taken: Taken) -> None:
        """Puts a message back at the head of its queue, where it wakes the next worker."""
        self._connection.script("give_back", queue=taken.queue, id=taken.job_id, patience=0)

    def pass_on(self, worker: str, queue: str, job_ids: Sequence[str]) -> None:
        """Has other workers see at once those of the jobs that this one turned away."""
        calls = [({"id": job_id, "worker": worker}, ()) for job_id in job_ids]
        answers, recalled = self._connection.scripts("pass_on", calls, patience=0), []
        for job_id, (answer,) in zip(job_ids, answers, strict=True):
            heard = any(self._invite(each, queue, job_id) for each in answer.get("invite", ()))
            if answer.get("recall") and not heard:
                recalled.append(job_id)
        if recalled:
            aside.recall(self._connection, recalled)

    def _invite(self, worker: str, queue: str, job_id: str) -> bool:
        """Hands the job's id to that worker if it is waiting, and says whether it was."""
        name = self._connection.key("invite", worker, queue)

        def offer(client: redis.Redis) -> bool:
            # Redis serves a wait between two commands, unless they are of one script.
            steps = client.pipeline(transaction=False)
            steps.lpush(name, job_id)
            steps.delete(name)
            return not steps.execute()[1]

        return self._connection.call(offer, patience=0)


class Wait:
    """One thread's wait for a message from any of several queues, on a connection of its own.

    While it has `queues`, Redis may hand it a message, so its owner must keep calling `take`.
    """

    def __init__(self, connection: RedisConnection, worker: str, doubted: dict[str, float]) -> None:
        self.queues: Sequence[str] = ()
        self._connection, self._worker, self._doubted = connection, worker, doubted
        self._queue_of: dict[str, str] = {}
        pool = connection.redis.connection_pool
        self._link: Any = pool.connection_class(**pool.connection_kwargs)
        self._began = 0.0

    def begin(self, queues: Sequence[str]) -> None:
        """Joins the workers that wait, who are served in turn. Earlier queues come first."""
        key = self._connection.key
        lists = {key("mq", queue): queue for queue in queues}
        self._queue_of = lists | {key("invite", self._worker, queue): queue for queue in queues}
        commands = ("BLPOP", *self._queue_of, BLOCK), ("EXISTS", *lists)
        with self._connection.explained():
            if self._hung_up():
                self._link.disconnect()
            self._link.connect()  # Sending would connect too, but without asking Sentinel.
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
        return Taken(self._queue_of[name], job_id, bool(more))

    def end(self) -> None:
        """Stops waiting, by hanging up."""
        self.queues = ()
        self._link.disconnect()

    def _hung_up(self) -> bool:
        """Says whether Redis has closed the link while it was not in use."""
        try:
            return bool(self._link.is_connected and self._link.can_read(0))
        except redis.ConnectionError:
            return True

    def _deaf(self) -> bool:
        if time.monotonic() > self._began + BLOCK + SOCKET_TIMEOUT:
            return True
        return any(self._doubted.get(queue, 0) > self._began + UNDER_WAY for queue in self.queues)
