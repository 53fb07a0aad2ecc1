"""The socket that a live stream's user holds, which tells a broken stream from one that ended."""

import os
import socket
import weakref
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from typing import TYPE_CHECKING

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

    def finish(self, broken: str | None = None) -> None:
        """Ends the stream both ways, and closes this half. The other may read what is left."""
        with suppress(InvalidStateError):
            self.ended.set_result(broken)
        with suppress(OSError):  # A forked child may hold a copy, so closing is not enough.
            self.shutdown(socket.SHUT_RDWR)
        self.close()

    def recv(self, size: int, flags: int = 0, /) -> bytes:
        try:
            data = super().recv(size, flags)
        except ConnectionResetError:
            self._reset()
            return b""
        if size and not data:
            self.check()
        return data

    def recv_into(self, buffer: "WriteableBuffer", nbytes: int = 0, flags: int = 0) -> int:
        try:
            count = super().recv_into(buffer, nbytes, flags)
        except ConnectionResetError:
            self._reset()
            return 0
        if not count and memoryview(buffer).nbytes:
            self.check()
        return count

    def _reset(self) -> None:
        """Linux reports a reset if the other half was closed with bytes unread."""
        if not self.ended.done():
            raise StreamBroken("the stream was closed with bytes unread") from None
        self.check()


def stream_pair() -> tuple[StreamSocket, StreamSocket]:
    """Makes the user's half, and the half that a thread of this process serves without blocking."""
    ended: Future[str | None] = Future()
    ended.set_running_or_notify_cancel()  # So that no waiter can cancel it.
    users, served = (StreamSocket(fileno=half.detach()) for half in socket.socketpair())
    users.ended = served.ended = ended
    served.setblocking(False)
    _served.add(served)
    return users, served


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
