"""Joins this command's standard streams to a process in a session, until that has ended.

Each direction has a thread, as either may stall for good. The main thread only waits, so it is
always free to act on a signal, or on the keys that leave.
"""

import os
import select
import signal
import sys
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing, suppress
from queue import SimpleQueue

from goldcage import LogChunk, Process, Result
from goldcage_core.contract.processes import MAX_TYPED_LINE
from goldcage_core.errors import InvalidAction, ProcessEnded, SessionEnded
from goldcage_infra.cli import keyboard, outputs
from goldcage_infra.cli.screen import Screen
from goldcage_infra.cli.standard_input import StandardInput

_LAST_WRITE_SECONDS = 1


class Attached:
    """One process and this command's streams. Unless `live`, its output is left to its result."""

    def __init__(self, process: Process, stdin: StandardInput, *, tty: bool, live: bool) -> None:
        self.dropped = Counter[str]()
        """Bytes of each stream that never came."""
        self._process, self._stdin, self._tty, self._live = process, stdin, tty, live
        self._screen = Screen() if tty and live and outputs.to_terminal() else None
        self._outcomes: SimpleQueue[Result | BaseException] = SimpleQueue()
        self._writing, self._over = threading.Lock(), False

    def result(self) -> Result:
        """Carries both directions, and gives the process's result."""
        # `stop` stays open, as the thread that watches it may outlive this call.
        stop, stopping = os.pipe()
        with ExitStack() as stack:
            if self._tty and self._stdin.typed:
                resizes: SimpleQueue[bool] = SimpleQueue()
                stack.enter_context(keyboard.raw(lambda: resizes.put(True)))
                self._spawn(lambda: self._resize(iter(resizes.get, False)))
                self._spawn(lambda: self._type(stop))
            else:
                pieces = self._stdin.pieces(stop)
                self._spawn(lambda: self._send(_in_short_lines(pieces) if self._tty else pieces))
            stack.callback(os.close, stopping)
            stack.callback(self._end_output)
            self._spawn(self._follow)
            outcome = self._outcomes.get()
        if isinstance(outcome, BaseException):
            raise outcome
        return outcome

    def _spawn(self, work: Callable[[], None]) -> None:
        def run() -> None:
            try:
                work()
            except BaseException as error:
                self._outcomes.put(error)

        threading.Thread(target=run, daemon=True).start()

    def _follow(self) -> None:
        if self._live:
            with closing(self._process.logs(follow=True, lossless=True)) as chunks:
                for chunk in chunks:
                    self._show(chunk)
        self._outcomes.put(self._process.result())

    def _show(self, chunk: LogChunk) -> None:
        self.dropped[chunk.stream] += chunk.dropped
        with self._writing:
            stream = sys.stdout if chunk.stream == "stdout" else sys.stderr
            if self._over or not stream:
                return
            data = chunk.data
            if stream.isatty():
                data = self._screen.filter(data) if self._screen else outputs.spelt_out(data)
            _write(stream.fileno(), data)

    def _end_output(self) -> None:
        self._over = True
        if self._screen and self._writing.acquire(timeout=_LAST_WRITE_SECONDS):
            with suppress(OSError):
                _write(1, self._screen.undo())
            self._writing.release()

    def _send(self, pieces: Iterable[bytes]) -> None:
        # As in any pipeline, a program need not read all of its input.
        with suppress(ProcessEnded, SessionEnded):
            piece = b"\n"
            for piece in pieces:
                self._process.write(piece)
            if self._stdin.ended:
                if self._tty and not piece.endswith((b"\n", b"\r")):
                    self._process.close_stdin()  # Within a line, Ctrl-D only passes that line on.
                self._process.close_stdin()

    def _type(self, stop: int) -> None:
        """Reads on while the link hangs, or the keys that leave would never be seen."""
        escape, keys = keyboard.Escape(), SimpleQueue[bytes]()
        self._spawn(lambda: self._send(iter(keys.get, b"")))
        for piece in self._stdin.pieces(stop):
            if typed := escape.filter(piece):
                keys.put(typed)
            if escape.left:
                break
        if escape.left or self._stdin.ended:
            raise SystemExit(128 + signal.SIGHUP)

    def _resize(self, resizes: Iterable[object]) -> None:
        with suppress(ProcessEnded, SessionEnded):
            for _ in resizes:
                self._process.resize(*keyboard.size())


def _in_short_lines(pieces: Iterable[bytes]) -> Iterator[bytes]:
    """Passes input on to a terminal, and raises before a line of which that would drop a part."""
    line = b""
    for piece in pieces:
        lines = (line + piece).replace(b"\r", b"\n").split(b"\n")
        if max(map(len, lines)) > MAX_TYPED_LINE:
            raise InvalidAction(
                f"standard input has a line of over {MAX_TYPED_LINE:,} bytes, "
                "which a terminal would cut; leave out -t"
            )
        line = lines[-1]
        yield piece


def _write(descriptor: int, data: bytes) -> None:
    """Goes past Python's buffers, whose lock a stalled thread would hold as the command exits."""
    rest = memoryview(data)
    while rest:
        try:
            rest = rest[os.write(descriptor, rest) :]
        except BlockingIOError:
            select.select([], [descriptor], [])
