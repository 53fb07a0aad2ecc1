"""The socket that a live stream's user holds, which tells a broken stream from one that ended."""

import os
import socket
import weakref
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from typing import TYPE_CHECKING, Self

from goldcage_core.errors import StreamBroken

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

_served: "weakref.WeakSet[socket.socket]" = weakref.WeakSet()


class StreamSocket(socket.socket):
    """Half of a socket pair. At the end of a stream that broke, reading raises `StreamBroken`.

    A socket pair cannot carry a reset, so whoever reads by the descriptor alone must call `check`.
    """

    ended: Future[str | None]
    """Done once either half is finished, with the cause if the stream broke."""

    @property
    def broken(self) -> str | None:
        """Why the stream broke, if it did."""
        return self.ended.result() if self.ended.done() else None

    def check(self) -> None:
        if why := self.broken:
            raise StreamBroken(why)

    def cut(self, why: str) -> None:
        """Breaks the stream, from any thread. Closing is left to whoever uses this half."""
        with suppress(InvalidStateError):
            self.ended.set_result(why)
        with suppress(OSError):
            self.shutdown(socket.SHUT_RDWR)

    def dup(self) -> Self:
        copy = super().dup()
        copy.ended = self.ended
        return copy

    def finish(self, broken: str | None = None) -> None:
        """Ends the stream both ways, and closes this half. The other may read what is left."""
        with suppress(InvalidStateError):
            self.ended.set_result(broken)
        hang_up(self)

    def recv(self, size: int, flags: int = 0, /) -> bytes:
        data = super().recv(size, flags)
        if size and not data:
            self.check()
        return data

    def recv_into(self, buffer: "WriteableBuffer", nbytes: int = 0, flags: int = 0) -> int:
        count = super().recv_into(buffer, nbytes, flags)
        if not count and memoryview(buffer).nbytes:
            self.check()
        return count


def stream_pair() -> tuple[StreamSocket, StreamSocket]:
    """Makes the user's half, and the half that a thread of this process serves without blocking."""
    ended: Future[str | None] = Future()
    ended.set_running_or_notify_cancel()  # So that no waiter can cancel it.
    users, served = (StreamSocket(fileno=half.detach()) for half in socket.socketpair())
    users.ended = served.ended = ended
    served.setblocking(False)
    _served.add(served)
    return users, served


def hang_up(half: socket.socket) -> None:
    """Closes half of a pair so that the other reads to a plain end, whoever else holds a copy."""
    with suppress(OSError):
        half.shutdown(socket.SHUT_RDWR)
        while half.recv(1 << 16):  # Linux would report unread bytes as a reset.
            pass
    half.close()


def is_closed(connection: socket.socket) -> bool:
    """Says whether the other half takes no more bytes, as opposed to only sending none."""
    try:
        connection.send(b"")
    except BlockingIOError:
        return False
    except OSError:
        return True
    return False


def _after_fork() -> None:
    """A child has no thread to serve these, and its copies would keep them open."""
    for served in list(_served):
        served.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
