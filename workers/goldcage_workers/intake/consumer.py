"""Dramatiq's broker, with a consumer that wakes on a push and holds only what it can run."""

import logging
import time
from collections.abc import Callable, Iterable
from contextlib import suppress

from dramatiq import Actor, Consumer, DecodeError, Message, MessageProxy
from dramatiq.brokers.redis import RedisBroker

from goldcage_core.errors import GoldcageError
from goldcage_core.ledger import Ledger
from goldcage_core.ledger.jobs.claims import ACTOR
from goldcage_core.ledger.jobs.messages import Taken
from goldcage_workers.intake.slots import GATHER, Slots
from goldcage_workers.intake.threads import Admitted

log = logging.getLogger(__name__)

PAUSE = 0.5
MAKING_ROOM = 0.02
TURN = 0.02
"""Seconds for which one queue's backlog is fetched before the others are looked at."""

Admit = Callable[[str, list[str]], list[str]]
"""From a queue and the job ids fetched from it, the actor's argument for each that is to run."""


class Broker(RedisBroker):
    """Dramatiq's Redis broker, with our consumer and without middleware, delays or maintenance."""

    def __init__(
        self,
        ledger: Ledger,
        slots: Slots,
        worker_id: str,
        serves: Callable[[str], bool] = bool,
        admit: Admit = lambda _, job_ids: job_ids,
        instead: Callable[[str], list[str] | None] = lambda _: None,
    ) -> None:
        """Shares the ledger's connection.

        `serves` says whether a declared queue's jobs are wanted just now.

        `instead` may name jobs to admit in place of a fetch from it, or none at all.
        """
        # No middleware: its errors are swallowed, and the ledger does retries and deadlines.
        # No maintenance: it runs KEYS, and the reaper does its work.
        super().__init__(  # type: ignore[no-untyped-call]
            client=ledger.connection.redis,
            namespace=ledger.connection.key("mq"),
            middleware=[],
            maintenance_chance=0,
        )
        self.scripts["dispatch"] = ledger.connection.adopt(self.scripts["dispatch"])
        self.broker_id = worker_id
        self.ledger = ledger
        self.slots = slots
        self.serves = serves
        self.admit = admit
        self.instead = instead
        self.declared: list[str] = []
        self.problem: str | None = None
        """Why the last fetch failed, if it did."""

    def listen(self, queue: str, take: Callable[[str, str], None]) -> None:
        """Declares the actor on a queue.

        `take` is given each admitted job, of this queue and of any other that is declared.
        """
        # Not the decorator, which refuses a queue's name with a worker's id in it.
        Actor(take, broker=self, actor_name=ACTOR, queue_name=queue, priority=0, options={})

    def declare_queue(self, queue_name: str) -> None:
        """Declares a queue with no delay queue beside it, as delays are the ledger's.

        Dramatiq is told only of the first, whose consumer serves them all.
        """
        if queue_name not in self.declared:
            self.declared.append(queue_name)
        if not self.queues:
            self.queues.add(queue_name)
            self.emit_after("declare_queue", queue_name)

    def consume(self, queue_name: str, prefetch: int = 1, timeout: int = 5000) -> Consumer:
        return _Consumer(self, queue_name)


class _Consumer(Consumer):
    """Takes and admits the jobs of all of a broker's queues, as slots come free.

    It waits for one message, and fetches more only if some were left that no other worker took.

    Acknowledging only frees a slot: the claim has already taken the message away.

    A message that is dropped here, or whose fetch went unanswered, is sent again by the reaper.
    """

    def __init__(self, broker: Broker, name: str) -> None:
        self._broker, self._name, self._slots = broker, name, broker.slots
        self._wait = broker.ledger.messages.wait(broker.broker_id)
        self._fetched: list[MessageProxy] = []
        self._latest, self._backlog_until = name, 0.0
        self._looking = self._closed = False

    def __next__(self) -> MessageProxy | None:
        self._looking = True
        try:
            if not (self._fetched or self._closed):
                self._look()
        except GoldcageError as error:
            # Not when shutting down.
            if not self._broker.problem and self._slots.wait_for_free(0):
                log.warning("cannot fetch", extra={"cause": str(error)})
            self._broker.problem = f"cannot fetch: {error}"
            time.sleep(PAUSE)
        finally:
            self._looking = False
            if self._closed:
                self._wait.end()
        return self._fetched.pop(0) if self._fetched else None

    def ack(self, message: MessageProxy) -> None:
        self._slots.release()

    nack = ack

    def requeue(self, messages: Iterable[MessageProxy]) -> None:
        self._slots.release(len(list(messages)))

    def close(self) -> None:
        self._closed = True
        if not self._looking:  # Or else the thread that looks ends the wait.
            self._wait.end()

    def _look(self) -> None:
        broker = self._broker
        if self._wait.queues:
            self._attend()
        elif not self._slots.wait_for_free(PAUSE):
            return
        elif not (queues := self._in_turn()):
            time.sleep(PAUSE)
            return
        elif broker.instead(queues[0]) is not None:
            self._make_room(queues)
        elif time.monotonic() < self._backlog_until:
            self._slots.wait_for_most(GATHER)
            self._admit(self._latest, [], fetch=True)
        else:
            if self._backlog_until:
                self._slots.wait_for_most(GATHER)
            self._wait.begin(queues)
            self._attend()
        broker.problem = None

    def _in_turn(self) -> list[str]:
        """Lists the queues that are served. The one that had the latest turn comes last."""
        declared = list(self._broker.declared)
        after = declared.index(self._latest) + 1 if self._latest in declared else 0
        return list(filter(self._broker.serves, declared[after:] + declared[:after]))

    def _attend(self) -> None:
        if taken := self._wait.take(PAUSE):
            self._use(taken)
        elif self._wait.queues and not set(self._in_turn()) <= set(self._wait.queues):
            self._wait.end()

    def _use(self, taken: Taken) -> None:
        self._latest = taken.queue
        self._backlog_until = time.monotonic() + TURN if taken.more else 0
        held_back = self._closed or self._broker.instead(taken.queue) is not None
        if held_back or not self._admit(taken.queue, [taken.job_id], fetch=taken.more):
            self._broker.ledger.messages.give_back(taken)

    def _make_room(self, queues: list[str]) -> None:
        for queue in queues:
            if named := self._broker.instead(queue):
                self._admit(queue, named, fetch=False)
                return
        time.sleep(MAKING_ROOM)

    def _admit(self, queue: str, job_ids: list[str], *, fetch: bool) -> bool:
        """Admits the jobs, and with `fetch` as many more as fit. Says whether any was wanted."""
        if not (self._broker.serves(queue) and (wanted := self._slots.take())):
            self._backlog_until = 0
            return False
        try:
            if fetch and wanted > len(job_ids):
                job_ids = list(dict.fromkeys(job_ids + self._read(queue, wanted - len(job_ids))))
            # Only our own words go on, so that nothing in a damaged message can steer Dramatiq.
            self._fetched = [
                Admitted(Message(self._name, ACTOR, (ticket, queue), {}, {}, ticket))
                for ticket in (self._broker.admit(queue, job_ids) if job_ids else ())
            ]
        finally:
            if unused := wanted - len(self._fetched):
                self._slots.release(unused)
        if len(self._fetched) < len(job_ids):
            with suppress(GoldcageError):  # They come back by themselves.
                self._broker.ledger.messages.pass_on(self._broker.broker_id, queue, job_ids)
        return True

    def _read(self, queue: str, wanted: int) -> list[str]:
        with self._broker.ledger.connection.explained():
            bodies = self._broker.do_fetch(queue, wanted)
        if not bodies:
            self._backlog_until = 0
        return [job_id for body in bodies if (job_id := self._decode(body))]

    def _decode(self, body: bytes | None) -> str | None:
        try:
            message = Message.decode(body or b"")
            (job_id,) = message.args
            if not (isinstance(job_id, str) and message.actor_name == ACTOR):
                raise ValueError
        except (DecodeError, ValueError):
            log.warning("dropped a message that is not a job's")
            return None
        return job_id
