"""The host's handle on a command that runs beside a session's steps."""

import errno
import signal
import threading
from collections.abc import Callable

from goldcage_core.contract.result import Stream
from goldcage_core.contract.status import Status
from goldcage_workers.agent_link.carrying import CarriedCommand
from goldcage_workers.agent_link.channel import Broken, Channel
from goldcage_workers.agent_link.controls import Controls
from goldcage_workers.agent_link.sandbox import Sandbox
from goldcage_workers.agent_link.step_execution import StepExecution
from goldcage_workers.agent_link.task import Sink, Task
from goldcage_workers.guest import protocol

_KILLED = 128 + signal.SIGKILL
_MAX_EXTRA_ENDS = 64
"""Ctrl-Ds that may wait behind a full window of input. Any more are dropped."""


class Process:
    """Feeds, signals and cancels one process, from any thread, before it starts too.

    `terminal` is in columns and rows. `output` gets all that it writes, on the thread that runs
    it, and holds it back for as long as it blocks.
    """

    def __init__(
        self, terminal: tuple[int, int] | None, output: Callable[[Stream, bytes], object]
    ) -> None:
        self.terminal, self.output = terminal, output
        self.pid = 0
        self.cancelled = threading.Event()
        self.sent_kill = False
        self._changed = threading.Condition()
        self._channel: Channel | None = None
        self._controls = Controls()
        self._early: list[bytes] = []
        self._credit = protocol.INPUT_WINDOW
        self._takes_input = True
        self._uncredited, self._withholding = 0, False

    def write(self, data: bytes, timeout: float) -> int:
        """Returns how many bytes it took, which is 0 if it had no room in time."""
        with self._changed:
            self._changed.wait_for(lambda: self._credit > 0 or not self._takes_input, timeout)
            if not self._takes_input:
                raise BrokenPipeError(errno.EPIPE, "the process takes no more input")
            if piece := bytes(data[: max(0, self._credit)]):
                self._credit -= len(piece)
                self._feed(piece)
            return len(piece)

    def close_stdin(self) -> None:
        """Ends its input. On a terminal that is Ctrl-D, after which more may come."""
        with self._changed:
            if self._takes_input and self.terminal:
                if self._credit > -_MAX_EXTRA_ENDS:
                    self._credit -= 1
                    self._feed(b"\x04")
            elif self._takes_input:
                self._feed(b"")
                self._refuse_input()

    def resize(self, columns: int, rows: int) -> None:
        with self._changed:
            if self.terminal:
                self._controls.post(protocol.RESIZE, size_of((columns, rows)))

    def signal(self, number: int) -> None:
        """Signals its process group."""
        if not 0 < number <= signal.SIGRTMAX:
            raise ValueError(f"{number} is not a signal")
        with self._changed:
            self.sent_kill |= number == signal.SIGKILL
            self._controls.post(protocol.SIGNAL, bytes([number]))

    def cancel(self) -> None:
        """Ends it, with its descendants."""
        with self._changed:
            self.cancelled.set()
            if self._channel:
                self._channel.nudge()

    def withhold_credit(self, withholding: bool) -> None:
        """Holds the program back, once it has written a window more, without blocking `output`."""
        with self._changed:
            self._withholding = withholding
            self.passed_on(0)

    def passed_on(self, cost: int) -> None:
        with self._changed:
            self._uncredited += cost
            due = self._uncredited >= protocol.OUTPUT_WINDOW // 4 and not self._withholding
            if due and self._channel:
                self._channel.post(protocol.CREDIT, self._uncredited.to_bytes(4, "big"))
                self._uncredited = 0

    def started(self, channel: Channel, *, takes_input: bool) -> None:
        with self._changed:
            self._channel = channel
            self._controls.open(channel)
            for piece in self._early:
                self._feed(piece)
            self._early.clear()
            if not takes_input:
                self._refuse_input()

    def credited(self, payload: bytes) -> None:
        with self._changed:
            self._credit += int.from_bytes(payload, "big")
            if self._credit > protocol.INPUT_WINDOW:
                raise Broken("the sandbox broke the protocol")
            if not payload:
                self._refuse_input()
            self._changed.notify_all()

    def ended(self) -> None:
        with self._changed:
            self._channel = None
            self._controls.close()
            self._refuse_input()

    def _refuse_input(self) -> None:
        self._takes_input = False
        self._changed.notify_all()

    def _feed(self, piece: bytes) -> None:
        if self._channel:
            self._channel.post(protocol.FEED, piece)
        else:
            self._early.append(piece)


def size_of(terminal: tuple[int, int] | None) -> bytes:
    """Encodes a terminal's size as a RESIZE frame has it."""
    return b"".join(each.to_bytes(2, "big") for each in terminal or ())


class ProcessExecution(StepExecution):
    """The `Execution` of a process. It also passes on all output, and the credit for both ways."""

    POLL = 5.0

    def __init__(
        self, sandbox: Sandbox, channel: Channel, task: Task, sink: Sink, process: Process
    ) -> None:
        super().__init__(sandbox, channel, task, sink, process.cancelled)
        self._process = process
        self._agent_was_busy = False
        self.terminal = size_of(process.terminal)

    def ready(self, payload: bytes) -> None:
        if len(payload) != 4:
            raise Broken("the sandbox broke the protocol")
        self._process.pid = int.from_bytes(payload, "big")

    def start(self) -> None:
        super().start()
        self._process.started(self._channel, takes_input=self._task.stdin is None)

    def state(self, *, with_output: bool) -> CarriedCommand:
        state, process = super().state(with_output=with_output), self._process
        state.pid, state.terminal = process.pid, process.terminal
        state.sent_kill = process.sent_kill
        return state

    def _take_up(self, carried: CarriedCommand) -> None:
        super()._take_up(carried)
        self._process.sent_kill |= carried.sent_kill

    def verdict(self) -> tuple[Status, str | None]:
        # In a long call on files the agent tells of no exit, so this one may have been in time.
        if self._agent_was_busy and self.exit_code not in (None, _KILLED):
            self._stopped = self._stopped_by_cancel
        return super().verdict()

    def _stop(self, grace: float | None = None) -> None:
        if not self._stopped:
            self._agent_was_busy = self._channel.link.turn.locked()
        super()._stop(grace)

    def _ran_out_of_memory(self) -> bool:
        """Linux does not say whom it killed, so there a process is blamed if it died as by that."""
        if self._sandbox.out_of_memory() or (self._deaths and self.exit_code and not self._stopped):
            return True
        killed = self.exit_code == _KILLED and not (self._stopped or self._process.sent_kill)
        return killed and (self._out_of_memory or self._sandbox.memory_kills() > self._kills_before)

    def _hear(self, kind: int, payload: bytes) -> None:
        if kind == protocol.CREDIT and len(payload) in (0, 4):
            return self._process.credited(payload)
        if kind not in (*self._streams, protocol.DEATHS, protocol.EXIT, protocol.FAULT):
            raise Broken("the sandbox broke the protocol")
        super()._hear(kind, payload)
        if kind in self._streams:
            self._process.output(self._streams[kind].name, payload)
            self._process.passed_on(len(payload) + protocol.FRAME_COST)
        return None
