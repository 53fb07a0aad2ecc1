"""Applies clients' input and controls to a running process, each once and in its writer's order."""

import signal
import threading
from collections import OrderedDict, deque
from collections.abc import Callable
from contextlib import suppress

from goldcage_core.contract.attach import (
    INPUT_WINDOW,
    BadMessage,
    Control,
    Hello,
    Input,
    Resize,
    Signal,
    Taken,
)
from goldcage_workers.agent_link.process import Process
from goldcage_workers.sessions.process_notes import InputNotes, Writer

MAX_WRITERS = 1024
"""How many writers' places are remembered. The one that has been quiet for longest goes first."""
MAX_WAITING = 4 * INPUT_WINDOW
"""Bytes that wait for the process, from all writers. Past that, their streams are not read."""
_OVERHEAD = 128
_LOOK_UP = 0.25


class ProcessInput:
    """A process's waiting input. It outlives the streams that brought it.

    `changed` is called, from any thread, when `standing` may have a new answer.
    """

    def __init__(self, process: Process, changed: Callable[[], None]) -> None:
        self._process, self._tell = process, changed
        self._writers: OrderedDict[bytes, Writer] = OrderedDict()
        self._waiting: deque[tuple[Writer, bytes | None]] = deque()
        """None stands for the end of input."""
        self._cost = 0
        self._closed = self._feeding = self._over = False
        self._interrupted = self._writing = False
        self._changed = threading.Condition()

    def standing(self, hello: Hello) -> tuple[Taken, bool]:
        """Says what has been taken of this writer's, and whether the rest never will be."""
        with self._changed:
            if not (writer := self._writers.get(hello.writer)):
                return Taken(hello.taken, hello.controls), self._closed
            return Taken(writer.taken, writer.controls), self._closed

    def wait_for_room(self, seconds: float) -> bool:
        """Says whether more may be queued. Ask before each `Input` and `CloseStdin`."""
        with self._changed:
            return self._changed.wait_for(lambda: self._cost < MAX_WAITING or self._over, seconds)

    def write(self, hello: Hello, message: Input) -> None:
        """Queues what is new in the message. Raises `BadMessage`."""
        with self._changed:
            writer = self._writer(hello)
            if message.offset > writer.received:
                raise BadMessage(
                    f"input goes on at {message.offset:,}, but only {writer.received:,} bytes came"
                )
            data = message.data[writer.received - message.offset :]
            if writer.received + len(data) - writer.taken > INPUT_WINDOW:
                raise BadMessage(f"over {INPUT_WINDOW:,} bytes of input wait; send no more ahead")
            writer.received += len(data)
            if data:
                self._queue(writer, data)

    def control(self, hello: Hello, message: Control) -> None:
        """Applies the control, unless it has come before. Raises `BadMessage`."""
        if isinstance(message, Signal) and not 0 < message.number < signal.NSIG:
            raise BadMessage(f"there is no signal {message.number}")
        with self._changed:
            writer = self._writer(hello)
            if message.serial <= writer.controls:
                return
            writer.controls = message.serial
            if isinstance(message, Signal):
                self._process.signal(message.number)
            elif isinstance(message, Resize):
                self._process.resize(message.cols, message.rows)
            else:
                self._queue(writer, None)
        self._tell()

    def interrupt(self, interrupted: bool) -> None:
        """Takes nothing more from writers and gives the process nothing, or goes on."""
        with self._changed:
            self._interrupted = interrupted
            self._changed.notify_all()

    def await_rest(self) -> None:
        """Waits for a write that began before the interruption."""
        with self._changed:
            self._changed.wait_for(lambda: not (self._writing and self._feeding))

    def notes(self) -> InputNotes:
        with self._changed:
            writers = {writer.id: writer for writer, _ in self._waiting} | self._writers
            waiting = [(writer.id, data) for writer, data in self._waiting]
            return InputNotes(writers=list(writers.values()), waiting=waiting)

    def take_up(self, notes: InputNotes) -> None:
        with self._changed:
            self._writers.update((writer.id, writer) for writer in notes.writers)
            for writer, data in notes.waiting:
                self._queue(self._writers[writer], data)

    def close(self) -> None:
        """Drops what waits, as the process is over."""
        with self._changed:
            self._over = True
            self._changed.notify_all()
            # A write that is under way may yet count, and `standing` must be final from here on.
            self._changed.wait_for(lambda: not self._feeding, 8 * _LOOK_UP)

    def _writer(self, hello: Hello) -> Writer:
        if self._interrupted:
            raise ConnectionAbortedError
        new = Writer(
            id=hello.writer, received=hello.taken, taken=hello.taken, controls=hello.controls
        )
        writer = self._writers.setdefault(hello.writer, new)
        self._writers.move_to_end(hello.writer)
        if len(self._writers) > MAX_WRITERS:
            self._writers.popitem(last=False)
        return writer

    def _queue(self, writer: Writer, data: bytes | None) -> None:
        if self._closed or self._over:
            return
        self._waiting.append((writer, data))
        self._cost += len(data or b"") + _OVERHEAD
        if not self._feeding:
            threading.Thread(target=self._feed, name="process-input", daemon=True).start()
            self._feeding = True
        self._changed.notify_all()

    def _feed(self) -> None:
        try:
            with suppress(BrokenPipeError):
                while self._feed_next():
                    self._tell()
        finally:
            with self._changed:
                self._closed, self._feeding, self._cost = not self._over, False, 0
                self._waiting.clear()
                self._changed.notify_all()
            self._tell()

    def _feed_next(self) -> bool:
        with self._changed:
            self._changed.wait_for(lambda: (self._waiting and not self._interrupted) or self._over)
            if self._over:
                return False
            self._writing = True
            writer, data = self._waiting[0]
        if data is None:
            self._process.close_stdin()
        count = self._process.write(data, _LOOK_UP) if data else 0
        with self._changed:
            self._writing = False
            writer.taken += count
            self._cost -= count
            if data and count < len(data):
                self._waiting[0] = writer, data[count:]
            else:
                self._waiting.popleft()
                self._cost -= _OVERHEAD
            self._changed.notify_all()
        return True
