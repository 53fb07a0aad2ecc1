"""Sends scripts to Redis directly, as the library's client doubles the cost of a call."""

import os
import time
from collections.abc import Sequence
from typing import Any

import redis
from hiredis import pack_command

Command = Any
"""A tuple of bytes, text and numbers. hiredis's own annotation allows only one."""

TRUSTED = 0.05
"""Seconds after its last reply for which a connection is used again without the pool's checks."""


class Wire:
    """Sends commands on a pool's connections, and keeps the latest at hand."""

    def __init__(self, pool: redis.ConnectionPool) -> None:
        self._pool = pool
        self._recent: list[tuple[Any, int, float]] = []

    def send(self, commands: Sequence[Command]) -> list[Any]:
        """Sends the commands in one round trip. Raises the first error among the replies."""
        connection = self._take()
        try:
            connection.send_packed_command([b"".join(map(pack_command, commands))])
            replies = [_reply(connection) for _ in commands]
        except BaseException:
            connection.disconnect()  # Replies may be left unread.
            self._pool.release(connection)
            raise
        self._recent.append((connection, os.getpid(), time.monotonic() + TRUSTED))
        for reply in replies:
            if isinstance(reply, Exception):
                raise reply
        return replies

    def let_go(self) -> None:
        """Gives the idle connections back to the pool."""
        while found := self._pop():
            self._pool.release(found[0])

    def _take(self) -> Any:
        if found := self._pop():
            connection, pid, until = found
            if time.monotonic() < until and pid == os.getpid():
                return connection
            self._pool.release(connection)
        return self._pool.get_connection()

    def _pop(self) -> tuple[Any, int, float] | None:
        try:
            return self._recent.pop()
        except IndexError:
            return None


def _reply(connection: Any) -> Any:
    try:
        return connection.read_response()
    except redis.ResponseError as error:  # It was read whole, so the connection is still sound.
        return error
