"""Follows a running action to its end: its output and its deadline."""

import math
from collections.abc import Callable
from typing import Literal

from goldcage_core.contract.result import Cut
from goldcage_core.contract.status import Status
from goldcage_workers.agent_link.capped_stream import CappedStream
from goldcage_workers.agent_link.carrying import CarriedCommand
from goldcage_workers.agent_link.channel import Broken, Channel, Stalled
from goldcage_workers.agent_link.sandbox import Sandbox
from goldcage_workers.agent_link.task import Sink, Task
from goldcage_workers.guest import protocol

STOP_GRACE = 2.0
"""Seconds past the timeout for the agent to hand over the last output, before it is killed."""

_CPU_POLL = _BACKED_UP_POLL = 0.05


class Execution:
    """Enforces a running action's timeouts, and passes on its output.

    It trusts only the host's clocks.
    """

    POLL = 0.25
    """Seconds between its looks at what no frame tells of."""
    terminal = b""
    """The size of the action's terminal, if it is to have one."""
    cancelled = False
    carried: CarriedCommand | None = None
    """The command that it adopts, if that is running already."""

    def __init__(self, sandbox: Sandbox, channel: Channel, task: Task, sink: Sink) -> None:
        self._sandbox, self._channel, self._task = sandbox, channel, task
        self._deadline = math.inf
        self._streams = {
            protocol.STDOUT: CappedStream("stdout", task.max_output, sink),
            protocol.STDERR: CappedStream("stderr", task.max_output, sink),
        }
        self.started = self._stopped = self._stopped_by_cancel = False
        self._turns_at_stop = 0
        self._out_of_memory = False
        self._cpu_timeout = task.cpu_timeout or 0
        self._cpu_used: Callable[[], float] | None = None
        self._next_cpu_look = 0.0
        self.limit: Literal["cpu", "wall"] = "wall"
        """Which timeout it met, if it met one."""
        self.fault: str | None = None
        self.exit_code: int | None = None

    @property
    def cuts(self) -> dict[str, Cut]:
        return {stream.name: cut for stream in self._streams.values() if (cut := stream.cut)}

    def ready(self, payload: bytes) -> None:
        """Hears the agent's READY."""

    def start(self) -> None:
        self.started = True
        self._deadline = self._channel.now() + self._task.timeout
        if self.carried:
            self._take_up(self.carried)
        else:
            self._cpu_used = self._sandbox.stopwatch() if self._cpu_timeout else None
            self._channel.post(protocol.START)

    def state(self, *, with_output: bool) -> CarriedCommand:
        """Says how far it has come. Its output is exact only while its thread waits for more."""
        left = self._deadline - self._channel.now()
        return CarriedCommand(
            key=self._task.key,
            attempt=self._task.attempt,
            number=self._channel.number,
            kind=self._task.kind,
            outputs=list(self._task.outputs),
            seconds_left=left if left < math.inf else None,
            cpu_left=self._cpu_timeout - self._cpu_used() if self._cpu_used else None,
            stopped=("cancel" if self._stopped_by_cancel else self.limit)
            if self._stopped
            else None,
            streams=[each.state() for each in self._streams.values() if with_output],
        )

    def _take_up(self, carried: CarriedCommand) -> None:
        left = math.inf if carried.seconds_left is None else carried.seconds_left
        self._deadline = min(self._deadline, self._channel.now() + left)
        if carried.cpu_left is not None:
            self._cpu_timeout, self._cpu_used = carried.cpu_left, self._sandbox.stopwatch()
        if carried.streams and carried.attempt == self._task.attempt:
            for stream, state in zip(self._streams.values(), carried.streams, strict=True):
                stream.take_up(state)
        for stream in self._streams.values():
            stream.joined_late = True  # Its state may be a late joiner's, or under another cap.
        if carried.stopped:
            self._stopped_by_cancel = carried.stopped == "cancel"
            self.limit = "cpu" if carried.stopped == "cpu" else "wall"
            self._stop()

    def until_end(self) -> None:
        try:
            while self.exit_code is None:
                self._step()
            # It may have passed its limit since the last look.
            if not self._stopped and self._is_over_cpu():
                self._stopped, self.limit = True, "cpu"
        except Broken as error:
            self.fault = str(error)
            self._channel.fail(error)
            self._sandbox.kill()
        for stream in self._streams.values():
            stream.finish()

    def verdict(self) -> tuple[Status, str | None]:
        if self._ran_out_of_memory():
            return Status.OUT_OF_MEMORY, None
        if self._stopped:
            return Status.CANCELLED if self._stopped_by_cancel else Status.TIMED_OUT, None
        if self.exit_code is None:
            return Status.LOST, self.fault
        return Status.FAILED if self.exit_code else Status.SUCCEEDED, None

    def _ran_out_of_memory(self) -> bool:
        if self.exit_code == 0 and not self._stopped:
            return False
        return self._out_of_memory or self._sandbox.out_of_memory()

    def _is_over_cpu(self) -> bool:
        return self._cpu_used is not None and self._cpu_used() > self._cpu_timeout

    def _must_stop(self) -> bool:
        return self.cancelled and not self._stopped

    def _step(self) -> None:
        if self._must_stop():
            self._stopped_by_cancel = True
            self._stop()
        now, poll = self._channel.now(), self.POLL
        if self._cpu_used and not self._stopped:
            if now >= min(self._next_cpu_look, self._deadline):
                self._next_cpu_look = now + _CPU_POLL
                if self._is_over_cpu():
                    self.limit = "cpu"
                    return self._stop()
            poll = min(poll, self._next_cpu_look - now)
        if now >= self._deadline:
            return self._at_deadline()
        try:
            received = self._channel.receive(min(self._deadline, now + poll), self._must_stop)
        except Stalled:
            # The kernel may kill one part of a runtime and leave the rest waiting for it.
            if self._sandbox.out_of_memory():
                raise
            return None
        return self._hear(*received)

    def _at_deadline(self) -> None:
        # If it was this process that stalled, the news of a punctual exit is already here.
        for _ in range(self._channel.gather()):
            if self.exit_code is None:
                self._hear(*self._channel.receive(deadline=0))
        if self.exit_code is not None:
            return
        link, held_up = self._channel.link, self._channel.is_held_up()
        busy = link.turn.locked() or link.turns != self._turns_at_stop
        if held_up and not self._stopped:  # That news may be behind another command's frames.
            self._deadline = link.now() + _BACKED_UP_POLL
        elif not self._stopped or held_up or busy:
            self._stop()  # Or again, as another command may have kept the agent from it.
        else:
            raise Broken("the sandbox did not stop")

    def _stop(self, grace: float | None = None) -> None:
        self._stopped, self._turns_at_stop = True, self._channel.link.turns
        self._deadline = self._channel.now() + (grace or STOP_GRACE)
        self._channel.post(protocol.STOP)

    def _hear(self, kind: int, payload: bytes) -> None:
        if kind in self._streams and payload:
            self._streams[kind].add(payload)
        elif kind == protocol.DROPPED and len(payload) == 9 and payload[0] in self._streams:
            self._streams[payload[0]].skip(int.from_bytes(payload[1:], "big"))
        elif kind == protocol.EXIT and len(payload) == 2:
            self.exit_code, self._out_of_memory = payload[0], bool(payload[1])
        elif kind == protocol.FAULT:
            raise Broken("the sandbox's agent failed")
        else:
            raise Broken("the sandbox broke the protocol")
