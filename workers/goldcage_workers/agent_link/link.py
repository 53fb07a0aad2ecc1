"""The host's end of the stream. It believes nothing, and never waits without a deadline."""

import fcntl
import os
import select
import socket
import sys
import termios
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress

from goldcage_workers.agent_link.carrying import Carried
from goldcage_workers.guest import protocol
from goldcage_workers.guest.protocol import FRAME_COST, HEADER_BYTES, MAX_PAYLOAD
from goldcage_workers.guest.tunnels import Tunnels

_BACKLOG = 1 << 17
_MAX_QUEUED = 2 << 20
"""Bytes that may await their readers, beside a share for each. Past it the stream is not read."""
_SHARE = 4 * protocol.OUTPUT_WINDOW
"""A process's window, and the last of its two streams, which needs no credit."""
_MAX_UNSENT = 64 << 20
"""More than all the windows together, so that only an agent that lies can reach it."""
_LONGEST_WAIT = 3600.0


class Broken(Exception):
    """Raised when the stream is of no more use. The message never holds what the sandbox sent."""


class Closed(Broken):
    """Raised when the other end has gone."""


class Stalled(Broken):
    """Raised when the deadline passed. Nothing was lost, so the caller may wait again."""


class Mailbox:
    """The frames of one id that have yet to be taken, and where a thread waits for more."""

    def __init__(self, lock: threading.Lock) -> None:
        self.frames: deque[tuple[int, bytes]] = deque()
        self.cost = 0
        self.woken = threading.Condition(lock)


class Link:
    """Carries the frames of any number of commands over one stream.

    It has no thread. One of those that wait serves the stream and the tunnels for all, so a lone
    command pays for no hand-over. Every method needs `lock`.
    """

    def __init__(self, stream: socket.socket, now: Callable[[], float] = time.monotonic) -> None:
        self._stream = stream
        self.now = now
        """The clock that its deadlines go by."""
        self.lock = threading.Lock()
        self.outbox = bytearray()
        """Frames to send while waiting to receive, so that neither side can block the other."""
        self.handlers: dict[tuple[int, int], Callable[[bytes], object]] = {}
        """By id and kind, for the frames that nobody waits for. They are called with the lock."""
        self.tunnels: list[Tunnels] = []
        self.mailboxes = {protocol.STEPS: Mailbox(self.lock)}
        self.turn = threading.Lock()
        """Held for each exchange, as the agent takes one at a time."""
        self.turns = 0
        self.queued = 0
        """The cost of all the mailboxes' frames."""
        self.last_id = 0
        self.frozen = False
        """Whether the agent has said FROZEN. The stream is then left alone, as it may be reset."""
        self._sendable: int | None = None
        """How much of the outbox came before FREEZE. The rest waits for THAW."""
        self._unread = bytearray()
        self._fault: Broken | Carried | None = None
        self._waiting: list[Mailbox] = []
        self._reader: Mailbox | None = None
        self._sender: Mailbox | None = None
        self._wake: int | None = None
        stream.setblocking(False)

    @property
    def drained(self) -> bool:
        return not (self._unread or self.queued or self.outbox)

    @property
    def backed_up(self) -> bool:
        """Whether frames are left in the stream because one of our readers is slow."""
        return self.queued > _MAX_QUEUED + _SHARE * len(self.mailboxes)

    def share(self) -> None:
        """Lets several threads use it, until `close`."""
        self._wake = os.eventfd(0, os.EFD_NONBLOCK | os.EFD_CLOEXEC)

    def close(self) -> None:
        """Frees what it holds. Nobody may be waiting."""
        for each in self.tunnels:
            each.close()
        if self._wake is not None:
            os.close(self._wake)
        self._wake = None

    def new_id(self) -> int:
        self.last_id += 1
        self.mailboxes[self.last_id] = Mailbox(self.lock)
        return self.last_id

    def freeze(self, deadline: float) -> None:
        """Brings the stream to rest. The caller has the turn."""
        mailbox = Mailbox(self.lock)

        def hear(_: bytes) -> None:
            del self.handlers[protocol.STEPS, protocol.FROZEN]
            self.frozen = True
            self.wake(mailbox)

        self.handlers[protocol.STEPS, protocol.FROZEN] = hear
        self._sendable = len(self.outbox) + HEADER_BYTES
        self.post(protocol.frame(protocol.FREEZE))
        self.wait(mailbox, lambda: self.frozen, deadline)

    def thaw(self, stream: socket.socket) -> None:
        """Goes on where `freeze` stopped, over this stream."""
        self._stream, self._sendable, self.frozen = stream, None, False
        with suppress(OSError):  # It has been destroyed, which the next wait will say.
            stream.setblocking(False)
        self.outbox[:0] = protocol.frame(protocol.THAW)
        self._flush()
        self.interrupt()

    def is_awaited(self, number: int) -> bool:
        """Says whether a thread has dealt with all the frames of this id, and waits for more."""
        mailbox = self.mailboxes.get(number)
        return mailbox is not None and mailbox in self._waiting and not mailbox.frames

    def forget(self, number: int) -> None:
        mailbox = self.mailboxes[number]
        while mailbox.frames:
            self.take(mailbox)
        del self.mailboxes[number]

    def put_back(self, number: int, frames: list[tuple[int, bytes]]) -> None:
        """Has these taken before any that have arrived."""
        mailbox = self.mailboxes[number]
        mailbox.frames.extendleft(reversed(frames))
        self._count(mailbox, sum(len(payload) + FRAME_COST for _, payload in frames))

    def fail(self, fault: Broken | Carried) -> None:
        """Has every wait end in the first such fault, once its frames have been taken."""
        self._fault = self._fault or fault
        for mailbox in self._waiting:
            self.wake(mailbox)

    def post(self, frames: bytes) -> None:
        """Sends what the stream takes now. The rest goes while somebody waits."""
        if self._fault:
            return
        self.outbox += frames
        self._flush()
        if self.outbox:
            self.interrupt()

    def send(self, mailbox: Mailbox, frames: bytes, deadline: float) -> None:
        """Posts frames, and waits until little is left to go. The caller has the turn."""
        self.post(frames)
        self._sender = mailbox
        try:
            self.wait(mailbox, lambda: self._fault or len(self.outbox) <= _BACKLOG, deadline)
        finally:
            self._sender = None
        if self._fault and not mailbox.frames:  # Or its last words may say why.
            raise type(self._fault)(*self._fault.args)

    def take(self, mailbox: Mailbox) -> tuple[int, bytes]:
        if self.backed_up:
            self.interrupt()
        frame = mailbox.frames.popleft()
        self._count(mailbox, -len(frame[1]) - FRAME_COST)
        return frame

    def gather(self) -> None:
        """Takes in what has arrived by now, and no more."""
        if self.frozen:
            return
        with suppress(OSError, ValueError):
            arrived = fcntl.ioctl(self._stream, termios.FIONREAD, bytes(4))
            if (count := int.from_bytes(arrived, sys.byteorder)) and not self.backed_up:
                self._read(count)
                self.interrupt()  # A tunnel may have more to do.

    def wake(self, mailbox: Mailbox) -> None:
        if mailbox is self._reader:
            self.interrupt()
        else:
            mailbox.woken.notify_all()

    def wait(self, mailbox: Mailbox, done: Callable[[], object], deadline: float) -> None:
        """Waits until `done`, which is asked again whenever the mailbox is woken."""
        self._waiting.append(mailbox)
        try:
            while not done():
                if self._fault:
                    raise type(self._fault)(*self._fault.args)
                if (left := deadline - self.now()) <= 0:
                    raise Stalled("the sandbox stopped answering")
                if self._reader:
                    mailbox.woken.wait(min(left, _LONGEST_WAIT))
                else:
                    self._serve(mailbox, min(left, _LONGEST_WAIT))
        finally:
            self._waiting.remove(mailbox)
            if self._waiting and not self._reader:
                self._waiting[0].woken.notify_all()

    def _serve(self, mailbox: Mailbox, seconds: float) -> None:
        """Waits once, and deals with what is ready."""
        poller, stream = select.poll(), self._stream.fileno()
        if stream < 0 and not self.frozen:
            return self.fail(Closed("the sandbox was destroyed"))
        listening = not (self.backed_up or self.frozen)
        if events := select.POLLIN * listening | select.POLLOUT * bool(self._due()):
            poller.register(stream, events)
        if self._wake is not None:
            poller.register(self._wake, select.POLLIN)
        for each in self.tunnels:
            for fd, events in each.interest().items():
                poller.register(fd, events)
        self._reader = mailbox
        self.lock.release()
        try:
            ready = poller.poll(seconds * 1000)
        finally:
            self.lock.acquire()
            self._reader = None
        for fd, events in ready:
            if fd == self._wake:
                os.eventfd_read(fd)
            elif fd != stream:
                for each in self.tunnels:
                    each.ready(fd)
            elif listening and not self.frozen and events != select.POLLOUT:
                self._read(4 * MAX_PAYLOAD)
        return self._flush()

    def _read(self, count: int) -> None:
        try:
            data = self._stream.recv(count)
        except BlockingIOError:
            return
        except OSError:
            data = b""
        self._unread += data
        try:
            if not data:
                raise Closed("the sandbox died")
            while not self._fault and len(self._unread) >= HEADER_BYTES:
                number, kind, length = protocol.header(self._unread)
                if length > MAX_PAYLOAD:
                    raise Broken("the sandbox sent an oversized frame")
                if len(self._unread) < (end := HEADER_BYTES + length):
                    return
                payload = bytes(self._unread[HEADER_BYTES:end])
                del self._unread[:end]
                self._deliver(number, kind, payload)
        except Broken as fault:
            self.fail(fault)

    def _deliver(self, number: int, kind: int, payload: bytes) -> None:
        if handler := self.handlers.get((number, kind)):
            handler(payload)
        elif mailbox := self.mailboxes.get(number):
            mailbox.frames.append((kind, payload))
            self._count(mailbox, len(payload) + FRAME_COST)
            self.wake(mailbox)
        elif number > self.last_id:  # Or whoever asked for it has given up.
            raise Broken("the sandbox broke the protocol")

    def _count(self, mailbox: Mailbox, cost: int) -> None:
        mailbox.cost += cost
        self.queued += cost

    def _due(self) -> int:
        return len(self.outbox) if self._sendable is None else min(self._sendable, len(self.outbox))

    def _flush(self) -> None:
        if len(self.outbox) > _MAX_UNSENT:
            self.fail(Broken("the sandbox stopped reading"))
        if not (due := self._due()):
            return
        frames = self.outbox if due == len(self.outbox) else self.outbox[:due]
        try:
            sent = self._stream.send(frames, socket.MSG_NOSIGNAL)
        except BlockingIOError:
            return
        except OSError:  # It has gone, but what it sent before that is still to be read.
            sent = due
        del self.outbox[:sent]
        if self._sendable:
            self._sendable -= sent
        if self._sender and len(self.outbox) <= _BACKLOG:
            self.wake(self._sender)

    def interrupt(self) -> None:
        if self._reader and self._wake is not None:
            os.eventfd_write(self._wake, 1)
