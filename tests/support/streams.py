"""Helpers for live streams: a worker's end that needs no sandbox, and whole reads."""

import queue
import socket
import threading
from contextlib import suppress

from goldcage_core.contract.live import Port
from goldcage_core.errors import PortClosed
from tests.support.by_hand import Holder
from tests.support.waiting import WAIT

ECHO, HELD, CLOSED = Port(7), Port(8), Port(9)


def read_all(connection):
    connection.settimeout(WAIT)
    return b"".join(iter(lambda: connection.recv(1 << 20), b""))


def read_exactly(connection, count):
    connection.settimeout(WAIT)
    data = bytearray()
    while len(data) < count and (piece := connection.recv(count - len(data))):
        data += piece
    return bytes(data)


def in_background(work, *args):
    thread = threading.Thread(target=work, args=args, daemon=True)
    thread.start()
    return thread


def send_all_and_end(connection, data):
    connection.sendall(data)
    connection.shutdown(socket.SHUT_WR)


def echoed(connection, data):
    """Sends `data` and half-closes, while it reads all that comes back."""
    connection.settimeout(WAIT)
    in_background(send_all_and_end, connection, data)
    return read_all(connection)


def fill(connection, most=256 << 20):
    """Writes until the stream takes no more, and says how much it took."""
    count = 0
    connection.settimeout(0.5)
    with suppress(TimeoutError):
        while count < most:
            count += connection.send(bytes(1 << 18))
    connection.settimeout(WAIT)
    return count


class FarEnd:
    """Holds sessions, and accepts their streams. `ECHO` echoes, and `CLOSED` refuses.

    The test itself is at the end of any other, whose socket `take` gives.
    """

    def __init__(self, ledger):
        self.ledger, self.holder = ledger, Holder(ledger)
        self.holder.info = self.holder.info.model_copy(update={"streams": True})
        self.asked, self.why_over, self.moved = [], None, threading.Event()
        self._held = queue.SimpleQueue()
        ledger.live.listen(self.holder.info.id, self._accept, self._attend)

    def open(self, tenant="default"):
        claim = self.holder.open(tenant)
        self.holder.beat(claim)
        return self.ledger.sessions.get(claim.job.id)

    def take(self):
        return self._held.get(timeout=WAIT)

    def _accept(self, session_id, target, via):
        self.asked.append((session_id, target, via))
        if target == CLOSED:
            raise PortClosed("nothing listens on port 9")
        ours, theirs = socket.socketpair()
        if target == ECHO:
            in_background(_echo, ours)
        else:
            ours.settimeout(WAIT)
            self._held.put(ours)
        return theirs

    def _attend(self, session_id, target, moved):
        if moved:
            self.moved.set()
        return self.why_over


def _echo(connection):
    with connection, suppress(OSError):
        while data := connection.recv(1 << 18):
            connection.sendall(data)
