"""A relay's two connections to Redis: one that is subscribed, and one that publishes.

The library connects them, with TLS and passwords, to the right server. From then on their sockets
are used directly, so that one thread can wait for Redis and for its streams together.
"""

import socket
import ssl
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from typing import Any

import hiredis
import redis

from goldcage_core.ledger.redis.connection import RedisConnection
from goldcage_core.ledger.redis.urls import SOCKET_TIMEOUT

PING_AFTER, SILENT_AFTER = 4, 8
"""Ticks without a word from Redis."""
READ = 1 << 19

_pack: Any = hiredis.pack_command
_NOTHING_YET = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)


class _Connection:
    def __init__(self, pool: redis.ConnectionPool, stack: ExitStack) -> None:
        # Not one of the pool's, as an idle one may lead to a former primary.
        library: Any = pool.connection_class(**pool.connection_kwargs)
        stack.callback(library.disconnect)
        library.connect()
        self.socket: socket.socket = library._sock
        self._reader: Any = hiredis.Reader()
        self._buffer = bytearray(READ)
        self._silence = 0

    def replies(self) -> Iterator[Any]:
        """Gives those that have arrived, while the socket is set not to block."""
        with suppress(*_NOTHING_YET):
            size = self._read()
            # TLS gives one record at a time, and may hold back what `select` cannot see.
            while isinstance(self.socket, ssl.SSLSocket) and (size < READ or self.socket.pending()):
                size += self._read()
        while (reply := self._reader.gets()) is not False:
            if isinstance(reply, Exception):
                raise redis.ResponseError(str(reply))
            yield reply

    def tick(self) -> None:
        self._silence += 1
        if self._silence >= SILENT_AFTER:
            raise redis.TimeoutError("it does not answer")
        if self._silence == PING_AFTER:
            self.socket.sendall(_pack(("PING",)))

    def _read(self) -> int:
        if not (size := self.socket.recv_into(self._buffer)):
            raise redis.ConnectionError("it closed the connection")
        self._reader.feed(self._buffer, 0, size)
        self._silence = 0
        return size


class PubSub:
    """Connects, and asks to subscribe. After any of `FAULTS`, it is good only for closing."""

    FAULTS = (OSError, redis.RedisError, hiredis.ProtocolError)

    def __init__(self, connection: RedisConnection, channels: Sequence[str]) -> None:
        pool = connection.redis.connection_pool
        self._prefix, self._words = connection.prefix, connection.pubsub
        with ExitStack() as stack:
            self._in, self._out = _Connection(pool, stack), _Connection(pool, stack)
            self.socket = self._in.socket
            """Readable when there are `messages`."""
            self.socket.sendall(_pack((self._words.subscribe, *map(connection.key, channels))))
            self.socket.setblocking(False)
            self.close = stack.pop_all().close
        self._unconfirmed, self._ticks = len(channels), 0

    @property
    def subscribed(self) -> bool:
        return not self._unconfirmed

    def messages(self) -> list[bytes]:
        pushed = [reply for reply in self._in.replies() if isinstance(reply, list)]
        if any(each[0] == b"sunsubscribe" for each in pushed):
            raise redis.ConnectionError("the slot has gone to another shard")
        self._unconfirmed -= sum(each[0] == self._words.subscribe for each in pushed)
        return [each[2] for each in pushed if each[0] == self._words.message]

    def publish(self, messages: Sequence[tuple[str, bytes]]) -> None:
        """Sends each to its channel. Redis's replies are left for `tick`, to save a wake-up."""
        commands = ((self._words.publish, self._prefix + to, data) for to, data in messages)
        self._out.socket.sendall(b"".join(map(_pack, commands)))

    def tick(self) -> None:
        self._out.socket.setblocking(False)
        while list(self._out.replies()):
            pass
        self._out.socket.settimeout(SOCKET_TIMEOUT)
        self._in.tick()
        self._out.tick()
        self._ticks += 1
        if self._ticks % PING_AFTER == 0:
            # A demoted primary still hears the new one, but passes on nothing that it is sent.
            # It refuses this, which changes nothing on a primary.
            self._out.socket.sendall(_pack(("DEL", f"{self._prefix}live:nothing")))
