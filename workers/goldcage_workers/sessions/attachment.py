"""Serves one client's stream to a process, in the messages of contract/attach.py."""

import select
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress

from goldcage_core.contract import attach
from goldcage_core.contract.attach import BadMessage, Hello, Message
from goldcage_workers.sessions.live_process import LiveProcess
from goldcage_workers.sessions.process_output import Follower

QUIET = 10.0
"""Seconds that a client has for its `Hello`, and to go on reading once the session is over."""
LOOK_UP = 0.5


class Attachment:
    """Reads the stream on one thread and writes it on another, so that neither waits for the other.

    The client detaches by ending its half of the stream.
    """

    def __init__(
        self, live: LiveProcess, connection: socket.socket, session_over: Callable[[], bool]
    ) -> None:
        self._live, self._connection, self._session_over = live, connection, session_over
        self._wake = threading.Event()
        self._detached = self._all_sent = False
        self._refusal: str | None = None
        connection.settimeout(QUIET)

    def serve(self) -> None:
        """Returns when the stream is over, and closed."""
        with self._connection, suppress(OSError):
            messages = self._receive()
            try:
                hello = next(messages, None)
                if not isinstance(hello, Hello):
                    raise BadMessage("a stream to a process must open with Hello")
            except BadMessage as error:
                self._send([attach.Refused(str(error))])
                self._finish_sending()
                self._discard()
            else:
                self._serve(hello, messages)

    def cut(self) -> None:
        """Breaks the stream, so that its client attaches again. Any thread may call it."""
        with suppress(OSError):
            self._connection.shutdown(socket.SHUT_RDWR)

    def _serve(self, hello: Hello, messages: Iterator[Message | None]) -> None:
        sender = threading.Thread(target=self._tell, args=[hello], name="attached", daemon=True)
        sender.start()
        try:
            for message in messages:
                if isinstance(message, attach.Input | attach.CloseStdin) and not self._has_room():
                    break
                if isinstance(message, attach.Input):
                    self._live.input.write(hello, message)
                elif isinstance(message, attach.Control):
                    self._live.input.control(hello, message)
                elif message:
                    raise BadMessage(f"a worker takes no {type(message).__name__} here")
                elif self._all_sent:
                    break
        except BadMessage as error:
            self._refusal = str(error)
            self._wake.set()
            self._discard()
        finally:
            self._detached = True
            self._wake.set()
            self.cut()  # This ends a send that waits for room.
            sender.join()

    def _has_room(self) -> bool:
        """Waits for room for input, unless the client leaves first."""
        while not self._live.input.wait_for_room(LOOK_UP):
            leaving = select.poll()
            leaving.register(self._connection, select.POLLRDHUP)
            if leaving.poll(0):
                return False
        return True

    def _receive(self) -> Iterator[Message | None]:
        """Yields the client's messages, and None after each silence."""
        decoder = attach.Decoder()
        while True:
            try:
                if not (data := self._connection.recv(attach.MAX_DATA)):
                    return
            except TimeoutError:
                yield None
            else:
                yield from decoder.feed(data)

    def _discard(self) -> None:
        """Reads on until the client is gone. To close on unread bytes would reset the stream."""
        while self._connection.recv(attach.MAX_DATA):
            pass

    def _tell(self, hello: Hello) -> None:
        live, follower = self._live, Follower(self._wake.set, hello.lossless)
        live.waiters.add(self._wake)
        try:
            with suppress(OSError):
                for messages in self._news(hello, follower):
                    self._send(messages)
        finally:
            live.waiters.discard(self._wake)
            live.output.leave(follower)
            self._finish_sending()

    def _news(self, hello: Hello, follower: Follower) -> Iterator[list[Message]]:
        live = self._live
        counts = live.output.follow(follower, hello.since)
        told, told_closed = live.input.standing(hello)[0], False
        pid = live.process.pid
        yield [attach.Attached(pid, live.tty, *counts, told.count, told.controls, live.attempt)]
        while True:
            self._wake.clear()
            if refusal := self._refusal:
                yield [attach.Refused(refusal)]
            if refusal or self._detached:
                return
            ended = live.ended  # Read first, so that nothing which came before the end is missed.
            taken, closed = live.input.standing(hello)
            news: list[Message] = [taken] if taken != told else []
            if closed and not told_closed:
                news.append(attach.InputClosed())
            told, told_closed = taken, closed
            if news := [*news, *live.output.take(follower)]:
                yield news
            elif ended:
                if not live.may_go_on:  # Or its client attaches again, and so finds out.
                    yield [attach.Ended()]
                return
            else:
                self._wake.wait()

    def _send(self, messages: list[Message]) -> None:
        rest = memoryview(b"".join(map(attach.encode, messages)))
        while rest:
            try:
                rest = rest[self._connection.send(rest) :]
            except TimeoutError:
                if self._session_over():
                    raise

    def _finish_sending(self) -> None:
        self._all_sent = True
        with suppress(OSError):
            self._connection.shutdown(socket.SHUT_WR)
