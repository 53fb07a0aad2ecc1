"""The one path of every task, from its frame to its DONE, wherever it runs."""

import marshal

from . import protocol
from .loop import Exchange, Part
from .protocol import Refusal
from .streams import Streams

Environment = dict[bytes, bytes]


class Task:
    """What a TASK frame says. `port` is the proxy's, and `terminal` a size, where there is one."""

    def __init__(self, payload: bytes) -> None:
        self.kind = ""
        self.args: list[bytes] = []
        self.env: Environment = {}
        self.outputs: list[bytes] = []
        self.max_output = self.max_file_bytes = self.port = 0
        self.user = self.cwd = self.terminal = self.shell_name = self.interpreter_name = b""
        vars(self).update(marshal.loads(payload))


class Command(Part):
    """Loads a task, runs it in the loop, and reports its end and its files.

    A subclass says where it runs.
    """

    ALONE = False
    """Whether it has the stream to itself, so that its files need not wait for COLLECT."""

    def __init__(self, link: Exchange, task: Task) -> None:
        self._exchange, self._loop, self._task = link, link.loop, task
        self.number = link.number

    def begin(self) -> None:
        """Returns once it runs. It may raise `Refusal` or `Withdrawn`."""
        try:
            try:
                ready = self._load()
            except Refusal:
                self._exchange.skip_input()
                raise
            self._exchange.send(protocol.READY, ready)
            if self._exchange.receive()[0] != protocol.START:
                raise OSError("the host did not start the action")
        except Exception:
            self._abandon()
            raise
        self._streams = self._start()
        self._loop.parts.append(self)
        self._loop.handlers[self.number, protocol.STOP] = lambda _: self._stop()

    def interest(self) -> dict[int, int]:
        return self._streams.interest()

    def patience(self) -> float | None:
        return self._streams.patience()

    def serve(self, ready: set[int]) -> None:
        self._streams.serve(ready)
        if (code := self._exit_code(ready)) is None:
            return
        self._loop.parts.remove(self)
        report = bytes([code]) + self._end()
        frames = protocol.frame(protocol.EXIT, report, self.number)
        if self._task.outputs and self.ALONE:
            self._loop.chores += self._send_files, self._clear_up
        elif self._task.outputs:
            self._loop.handlers[self.number, protocol.COLLECT] = self._ask_for_files
        else:
            frames += protocol.frame(protocol.DONE, b"", self.number)
            self._loop.chores.append(self._clear_up)
        protocol.write_all(self._loop.link.out, frames)

    def _ask_for_files(self, _: bytes) -> None:
        del self._loop.handlers[self.number, protocol.COLLECT]
        self._loop.chores += self._send_files, self._clear_up

    def _send_files(self) -> None:
        self._collect()
        self._exchange.send(protocol.DONE)

    def _load(self) -> bytes:
        """Stores the inputs and readies the process. Returns READY's payload."""
        raise NotImplementedError

    def _abandon(self) -> None:
        """Undoes whatever of `_load` was done."""

    def _start(self) -> Streams:
        raise NotImplementedError

    def _stop(self) -> None:
        """Ends it. The host's STOP may also have crossed its EXIT."""
        raise NotImplementedError

    def _exit_code(self, ready: set[int]) -> int | None:
        raise NotImplementedError

    def _end(self) -> bytes:
        """Sends the rest of its output. Returns what EXIT says after the code."""
        raise NotImplementedError

    def _collect(self) -> None:
        raise NotImplementedError

    def _clear_up(self) -> None:
        """Does what the host need not wait for."""
