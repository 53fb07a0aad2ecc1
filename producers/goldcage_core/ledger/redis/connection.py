"""Runs the ledger's scripts and commands, through outages, and names what went wrong."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeVar

import redis
from pydantic_core import from_json
from redis import exceptions
from redis.commands.core import Script

from goldcage_core.config.discovery import FIRST_CONTACT
from goldcage_core.config.settings import Settings
from goldcage_core.errors import Unavailable
from goldcage_core.ledger.redis import arguments, faults, library, silence
from goldcage_core.ledger.redis.arguments import ScriptCall
from goldcage_core.ledger.redis.replicas import Replicas
from goldcage_core.ledger.redis.silence import Breaker
from goldcage_core.ledger.redis.urls import address, connect
from goldcage_core.ledger.redis.wire import Command, Wire
from goldcage_core.objectstore import open_store
from goldcage_core.outages import outlast
from goldcage_core.patience import TICK, allowed

T = TypeVar("T")

CONNECTIONS = 4
UNCOUNTED = 1024
"""Room for the connections that block: a subscription, and a wait for each queue."""


class PubSubWords(NamedTuple):
    """The commands of one kind of pub/sub, and the mark of its messages."""

    publish: bytes
    subscribe: bytes
    message: bytes


PLAIN = PubSubWords(b"publish", b"subscribe", b"message")
SHARDED = PubSubWords(b"spublish", b"ssubscribe", b"smessage")
"""A cluster copies a plain message to every node, and one of these only within its shard."""


def pairs(flat: Sequence[bytes]) -> dict[str, bytes]:
    """A hash, from the flat list that a script gives."""
    return {name.decode(): value for name, value in zip(flat[::2], flat[1::2], strict=True)}


def milliseconds(seconds: float) -> int:
    return round(seconds * 1000)


class RedisConnection:
    """The ledger's link to one Redis. Any number of threads share its few connections."""

    def __init__(self, url: str, settings: Settings, connections: int = CONNECTIONS) -> None:
        self.settings = settings
        self.address = address(url)
        self.redis, self.prefix, self.cluster = connect(url, 2 * connections + UNCOUNTED)
        self.pubsub = SHARDED if self.cluster else PLAIN
        self.objects = open_store(settings)
        self.reached = False
        self._answered = 0.0
        self._breaker: Breaker | None = None
        self._wire = Wire(self.redis.connection_pool)
        self._replicas = Replicas(
            self._wire.send, settings.replicas, self.key("sequence"), self.address
        )
        # A SimpleQueue is cheaper, but forgets its timeout if it wakes late and finds nothing.
        self._turns = threading.Semaphore(connections)
        # Apart, so that calls which wait for a missing replica hold up no heartbeat.
        self._replicated_turns = threading.Semaphore(connections)

    def key(self, *parts: str) -> str:
        """A key or a channel of the layout that scripts/_keys.lua describes."""
        return self.prefix + ":".join(parts)

    def script(
        self,
        name: str,
        *raw: bytes | str,
        patience: float | None = None,
        replicated: bool = False,
        **args: object,
    ) -> list[Any]:
        """The script's reply: a decoded JSON value, then any raw parts.

        With `replicated`, it returns once the replicas that the settings ask for have it.
        """
        runs = [(1, self.prefix, arguments.named(args), *raw)]
        (reply,) = self._evaluate(patience, *library.script(name), runs, replicated)
        return [from_json(reply[0]), *reply[1:]]

    def scripts(
        self,
        name: str,
        calls: Sequence[ScriptCall],
        *,
        patience: float | None = None,
        replicated: bool = False,
    ) -> list[list[Any]]:
        """The replies to several calls of one script, in one round trip."""
        runs = [(1, self.prefix, *given) for given in arguments.grouped(calls)]
        groups = self._evaluate(patience, *library.script(name), runs, replicated)
        return [[from_json(value), *rest] for group in groups for value, *rest in group]

    def adopt(self, script: Script) -> Callable[..., Any]:
        """A stand-in for a library's script, which is sent as ours are, and tried only once."""

        def run(keys: Sequence[str], args: Sequence[object]) -> Any:
            runs = [(len(keys), *keys, *args)]
            return self._evaluate(0, script.sha, script.script, runs, False)[0]

        return run

    def call(self, work: Callable[[redis.Redis], T], patience: float | None = None) -> T:
        """Does `work`, which must be safe to repeat, for up to `patience` seconds of outage.

        With None, it takes those of the surrounding `patience`, or else of the settings.
        """

        def run() -> T:
            self._wire.let_go()  # So that the pool has a connection for every turn.
            return work(self.redis)

        return self._patiently(patience, run, self._turns)

    def publish(self, channel: str, message: bytes | str) -> None:
        commands = [(self.pubsub.publish, channel, message)]
        self._patiently(None, lambda: self._wire.send(commands), self._turns)

    def _evaluate(
        self,
        patience: float | None,
        digest: str,
        text: Any,
        runs: Sequence[Command],
        replicated: bool,
    ) -> list[Any]:
        send, turns = self._wire.send, self._turns
        if replicated and self.settings.replicas:
            send, turns = self._replicas.send, self._replicated_turns

        def work() -> list[Any]:
            try:
                return send([("EVALSHA", digest, *run) for run in runs])
            except exceptions.NoScriptError:
                return send([("EVAL", text, *run) for run in runs])

        return self._patiently(patience, work, turns)

    def fail_fast(self) -> None:
        """Has calls fail at once, whatever their patience, while Redis is known to be silent."""
        self._breaker = Breaker(self.redis)

    def _patiently(
        self, seconds: float | None, work: Callable[[], T], turns: threading.Semaphore
    ) -> T:
        began = time.monotonic()
        try:
            return self._once(work, turns)
        except Unavailable:
            if seconds is None:
                seconds = allowed(self.settings.redis_patience)
                if (spent := time.monotonic() - began) >= silence.LEAST_SILENCE:
                    seconds -= spent
            if seconds <= 0 or (self._breaker and self._breaker.tripped):
                raise
        self.reached |= bool(self.cluster and self.cluster.answered)
        seconds = seconds if self.reached else FIRST_CONTACT
        return outlast(lambda: self._once(work, turns), seconds)

    def _once(self, work: Callable[[], T], turns: threading.Semaphore) -> T:
        try:
            self._take_turn(turns)
            try:
                value = self._redirected(work)
            finally:
                turns.release()
        except redis.RedisError as error:
            if self._breaker and isinstance(error, redis.TimeoutError):
                self._breaker.trip()
            with self.explained():
                raise
        self.reached, self._answered = True, time.monotonic()
        return value

    def _redirected(self, work: Callable[[], T]) -> T:
        try:
            return work()
        except exceptions.MovedError:  # It is no outage, so it takes no patience.
            self._drop_idle()
            return work()

    def _take_turn(self, turns: threading.Semaphore) -> None:
        began = time.monotonic()
        while not (self._breaker and self._breaker.tripped):
            if turns.acquire(timeout=TICK):
                return
            silence.held_up(max(began, self._answered))
        raise Unavailable(f"Redis at {self.address} does not answer; see that it is running")

    def check_replicas(self) -> None:
        """Raises unless the replicas that the settings ask for are following."""
        if self.settings.replicas:
            self._patiently(0, lambda: self._replicas.send([]), self._replicated_turns)

    @contextmanager
    def explained(self) -> Iterator[None]:
        """Turns the library's exceptions into ours."""
        try:
            yield
        except redis.RedisError as error:
            ours = faults.explain(error, self.address)
            if isinstance(ours, Unavailable):
                self._drop_idle()
            raise ours from None

    def _drop_idle(self) -> None:
        """The idle connections lead to the same silent or demoted server."""
        if self.cluster:
            self.cluster.doubt()
        self._wire.let_go()
        self.redis.connection_pool.disconnect(inuse_connections=False)

    def close(self) -> None:
        if self._breaker:
            self._breaker.closed = True
        self._wire.let_go()
        self.redis.close()
