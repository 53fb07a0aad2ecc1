"""One subscription that wakes any number of waiters, each for its own jobs."""

import contextlib
import secrets
import threading
from typing import Any

import redis

from goldcage_core.contract.inbox import Inbox
from goldcage_core.errors import GoldcageError, Unavailable
from goldcage_core.ledger.redis.connection import RedisConnection
from goldcage_core.patience import patience

SPARED_PINGS = 11
"""Pings that a sparing listener leaves out between two."""


def _do_not_wait() -> None:
    raise Unavailable("the listener's thread is left to end in its own time")


class Listener:
    """Wakes waiters when their jobs change. Scripts publish such a job's id on `channel`.

    Whatever is published while the subscription is down is missed, so each time that it
    comes up, every waiter is told to look again.
    """

    def __init__(
        self,
        connection: RedisConnection,
        name: str | None = None,
        *shared: str,
        sparing: bool = False,
    ) -> None:
        """`shared` names further channels, which many listeners hear.

        One that is `sparing` seldom checks its link while it has no waiter.
        """
        self.channel = connection.key("wake", name or secrets.token_hex(8))
        self._channels = [self.channel, *(connection.key("wake", each) for each in shared)]
        self._connection, self._spared = connection, SPARED_PINGS if sparing else 0
        self._lock = threading.Lock()
        self._inboxes: dict[str, set[Inbox]] = {}
        self._closed = threading.Event()
        self._thread: threading.Thread | None = None

    @property
    def closed(self) -> bool:
        return self._closed.is_set()

    def add(self, job_id: str, inbox: Inbox) -> None:
        with self._lock:
            self._inboxes.setdefault(job_id, set()).add(inbox)
            if self._thread is None:
                self._thread = threading.Thread(target=self._run, name="goldcage", daemon=True)
                self._thread.start()

    def remove(self, job_id: str, inbox: Inbox) -> None:
        with self._lock:
            inboxes = self._inboxes.get(job_id, set())
            inboxes.discard(inbox)
            if not inboxes:
                self._inboxes.pop(job_id, None)

    def abandon(self) -> None:
        """Has the thread end in its own time. Safe in a finalizer, as it waits for nothing."""
        self._closed.set()

    def close(self) -> None:
        self._closed.set()
        self._wake_all()
        if self._thread and self._thread.is_alive():
            with contextlib.suppress(GoldcageError), patience(0, _do_not_wait, fresh=True):
                self._connection.publish(self.channel, "")
                self._thread.join(1)

    def _run(self) -> None:
        while not self.closed:
            try:
                with self._connection.redis.pubsub() as subscription:
                    self._listen(subscription)
            except Exception:  # Closing the client under a read raises anything at all.
                # Waiters look for themselves, and so learn the cause.
                self._wake_all()
                self._closed.wait(0.5)

    def _listen(self, subscription: Any) -> None:
        words, cluster = self._connection.pubsub, self._connection.cluster
        (subscription.ssubscribe if cluster else subscription.subscribe)(*self._channels)
        pinged, silences = False, 0
        # A former primary may be cut off from the new one, and still answer.
        while not (self.closed or (cluster and cluster.left(subscription.connection))):
            try:
                # Not `get_message`, which makes seven system calls for each message.
                # With ?protocol=3 messages are pushes, which are dropped unless asked for.
                kind, *_, data = subscription.connection.read_response(
                    disconnect_on_error=False, push_request=True
                )
            except redis.TimeoutError:  # After so long a silence, it must answer a ping.
                if pinged:
                    return
                silences += 1
                if self._inboxes or silences > self._spared:
                    subscription.ping()
                    pinged = True
                continue
            pinged, silences = False, 0
            if kind == words.subscribe:
                self._wake_all()
            elif kind == words.message:
                self._wake(data.decode(errors="replace"))
            elif kind == b"sunsubscribe":  # The slot has gone to another shard.
                return

    def _wake(self, job_id: str) -> None:
        with self._lock:
            inboxes = list(self._inboxes.get(job_id, ()))
        for inbox in inboxes:
            inbox.put(job_id)

    def _wake_all(self) -> None:
        with self._lock:
            ids = list(self._inboxes)
        for job_id in ids:
            self._wake(job_id)
