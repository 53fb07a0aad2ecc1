"""Runs a session's commands in its one sandbox. All that comes back is treated as hostile."""

import errno
import math
import socket
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import replace
from itertools import chain
from typing import Any

from goldcage_core.contract.operations import FileOperation
from goldcage_core.contract.options import USUAL_CWD, USUAL_USER
from goldcage_core.contract.result import Stream
from goldcage_core.contract.status import Status
from goldcage_core.errors import InvalidAction
from goldcage_core.stream_socket import StreamSocket
from goldcage_workers.agent_link import exchange, session_start
from goldcage_workers.agent_link.carrying import Carried, CarriedCommand, FrozenState
from goldcage_workers.agent_link.channel import Broken, Channel, Refused
from goldcage_workers.agent_link.exchange import encode
from goldcage_workers.agent_link.file_calls import FileCall
from goldcage_workers.agent_link.freezing import Frozen, at_rest
from goldcage_workers.agent_link.idler import Idler
from goldcage_workers.agent_link.link import Link
from goldcage_workers.agent_link.process import Process, ProcessExecution
from goldcage_workers.agent_link.running import Running
from goldcage_workers.agent_link.sandbox import Sandbox, SandboxStartError
from goldcage_workers.agent_link.session_start import Surroundings, marshalled
from goldcage_workers.agent_link.step_execution import STOP_SECONDS, StepExecution
from goldcage_workers.agent_link.task import Outcome, Sink, Task
from goldcage_workers.agent_link.tunnel_ends import EgressEnd, PortsEnd
from goldcage_workers.guest import protocol

__all__ = ["OUT_OF_MEMORY", "STOP_SECONDS", "Stepper"]

OUT_OF_MEMORY = "its sandbox ran out of memory; raise memory_mb"
_ENDED = "the session has ended, with its files and variables"


class Stepper:
    """Runs steps and file calls in a session's sandbox, one at a time, and processes beside them.

    It takes a sandbox that has run nothing or was just restored, or raises `SandboxStartError`.

    `env`, `egress` and `trust` are as in a `Task`, but for the whole session. `user` and `cwd`
    are those of its Python; if they cannot be had, it raises `InvalidAction`. `on_end` is called
    once, from any thread, if the sandbox ends before `close`. The caller destroys it.

    A sandbox that was restored comes with the state from `frozen`, and may be a `copy`. One that
    stands in for a memory image has `variables_lost`, which the first cell's outcome repeats.
    """

    def __init__(
        self,
        sandbox: Sandbox,
        *,
        env: Mapping[str, str] | None = None,
        user: str = USUAL_USER,
        cwd: str = USUAL_CWD,
        egress: Callable[[socket.socket], None] | None = None,
        trust: bytes = b"",
        network_files: Mapping[str, bytes] | None = None,
        on_end: Callable[[], object] | None = None,
        restored: Mapping[str, Any] | None = None,
        copy: bool = False,
        variables_lost: str | None = None,
    ) -> None:
        self.ended: str | None = None
        """Why there can be no more steps."""
        self._sandbox = sandbox
        self._on_end = on_end
        self._ending = threading.Lock()
        self._stepping = threading.Lock()
        self._ran_out_of_memory = False
        self._resetting, self._cpu_before = threading.Lock(), 0.0
        self._kills_survived: float = 0
        sandbox.spoiled = True
        self._left, self._lost_earlier = False, variables_lost
        self._link = Link(sandbox.stream, sandbox.now)
        self._channel, self._ports = Channel(self._link), PortsEnd(self._link)
        self._running = Running(self._link)
        self._idler = Idler(sandbox, self._link, self._is_stepping, self._end)
        if egress:
            EgressEnd(self._link, egress)
        surroundings = Surroundings(env or {}, bool(egress), trust, network_files or {})
        try:
            sandbox.outlive_offenders()
            if restored is None:
                session_start.begin(self._channel, surroundings, user, cwd)
            else:
                self._take_up(FrozenState.model_validate(restored), surroundings, copy)
        except Refused as error:
            raise InvalidAction(str(error)) from None
        except (Broken, OSError) as error:
            raise SandboxStartError(f"the session could not be started: {error}") from None
        self._idler.start()

    @property
    def carried(self) -> Mapping[str, CarriedCommand]:
        """By key, what ran when the sandbox was saved. A task with that key adopts the command."""
        return dict(self._running.carried)

    def run(self, task: Task, sink: Sink, cancel: threading.Event | None = None) -> Outcome:
        """Runs one step, which `cancel` stops. Afterwards, `ended` says whether there can be more.

        If it never began, raises `SandboxStartError`, or `InvalidAction` if it never could.
        """
        with self._turn(task.key):
            execution = StepExecution(
                self._sandbox, self._channel, task, sink, cancel or threading.Event()
            )
            outcome = self._execute(execution, self._channel, task, sink)
            self._kills_survived = self._sandbox.memory_kills()
            ended = self.ended
        if not execution.started:
            return outcome
        outcome = execution.cell.added_to(outcome, exited=execution.exit_code is not None)
        loss = f"{_ENDED}: {ended}" if ended else execution.loss
        if task.kind == "python":
            loss, self._lost_earlier = loss or self._lost_earlier, None
        return replace(outcome, error=loss, variables_lost=bool(loss))

    def run_beside(self, task: Task, sink: Sink, process: Process) -> Outcome:
        """Runs a process to its end, whatever else runs. It raises as `run` does."""
        carried = self._running.carried.get(task.key)
        try:
            with self._in_use(), self._channel_of(carried) as channel:
                process.pid = carried.pid if carried else 0
                execution = ProcessExecution(self._sandbox, channel, task, sink, process)
                outcome = self._execute(execution, channel, task, sink)
                if not self.ended:
                    self._kills_survived = self._sandbox.memory_kills()
                return outcome
        finally:
            process.ended()

    def rename(self, key: str, new_key: str) -> None:
        """Gives a carried command the key that it is to be adopted by."""
        self._running.rename(key, new_key)

    def drop(self, key: str, *, kill: bool) -> None:
        """Ends a carried process that nobody will adopt, or lets it run on unheard.

        A carried step is always ended, before the next.
        """
        command = self._running.carried.get(key)
        if command and not command.is_step:
            process = Process(command.terminal, lambda *_: None)
            if kill:
                process.cancel()
            self.rename(key, unheard := f"unheard {key}")

            def follow() -> None:
                with suppress(SandboxStartError, Carried):
                    self.run_beside(replace(_task_of(command), key=unheard), _Unheard(), process)

            threading.Thread(target=follow, name="unheard", daemon=True).start()

    @contextmanager
    def frozen(self, *, leaving: bool = False) -> Iterator[Frozen]:
        """Freezes the agent for the block, after the exchange under way. Raises `Broken`.

        With `leaving`, the state has each command's output too. No reader may then hold one back.
        """
        with self._in_use(), ExitStack() as stack:
            with self._unbroken(lambda: False):
                stack.enter_context(
                    at_rest(self._sandbox, self._channel, self._running, settled=leaving)
                )
            state = FrozenState(
                last_id=self._link.last_id,
                commands=self._running.commands(with_output=leaving),
                variables_lost=self._lost_earlier,
            )
            yield Frozen(state, self._leave)

    def connect(self, port: int) -> StreamSocket:
        """Connects to a port on the sandbox's loopback, or raises `OSError`."""
        try:
            with self._in_use():
                try:
                    return self._ports.connect(port)
                except Broken as error:
                    self._note_end(str(error))
        except (SandboxStartError, Carried):
            pass
        raise OSError(errno.ECONNRESET, f"the session has ended: {self.ended}")

    def perform(
        self,
        operation: FileOperation[Any],
        sink: Sink,
        max_bytes: int,
        user: str = USUAL_USER,
        cwd: str = USUAL_CWD,
    ) -> Outcome:
        """Performs a file operation as the next step. No read gives more than `max_bytes`."""
        with self._turn(), self._channel.turn():
            return self._call(FileCall(self._channel, operation, max_bytes), sink, user, cwd)

    @contextmanager
    def channel(self) -> Iterator[Channel]:
        """Lends the channel for one whole exchange. If the block raises, the session ends."""
        with self._turn(), self._channel.turn():
            try:
                with self._unbroken():
                    yield self._channel
            except Broken:
                raise Broken(self.ended) from None

    @contextmanager
    def channel_beside(self) -> Iterator[Channel]:
        """Lends a channel of its own as `channel` does, but waits for no step to end."""
        with self._in_use(), Channel.beside(self._link) as channel, channel.turn():
            try:
                with self._unbroken():
                    yield channel
            except Broken:
                raise Broken(self.ended) from None

    def cpu_seconds(self) -> float:
        """Gives all that the sandbox has used, in steps and between them, to any thread."""
        with self._resetting:
            return self._cpu_before + self._sandbox.consumed().cpu_seconds

    def close(self) -> None:
        """Kills the sandbox, and waits for the commands that were running to return."""
        self._on_end = None
        self._kills_survived = math.inf
        self._note_end("it was closed")
        self._idler.close()

    def _channel_of(self, carried: CarriedCommand | None) -> AbstractContextManager[Channel]:
        return self._running.channel(carried) if carried else Channel.beside(self._link)

    def _take_up(self, state: FrozenState, surroundings: Surroundings, copy: bool) -> None:
        self._lost_earlier = self._lost_earlier or state.variables_lost
        self._running.expect(state)
        numbers = session_start.thaw(self._channel, surroundings, copy=copy)
        with self._link.lock:
            self._running.confirm(numbers)

    def _leave(self) -> None:
        self._left, self._on_end = True, None
        with self._link.lock:
            self._link.fail(Carried())
        self._kills_survived = math.inf
        self._note_end("it has left this worker")

    def _is_stepping(self) -> bool:
        return self._stepping.locked() or self._running.carried_step() is not None

    @contextmanager
    def _in_use(self) -> Iterator[None]:
        try:
            with self._idler.in_use():
                if self._left:
                    raise Carried
                if self.ended:
                    raise SandboxStartError(f"the session has ended: {self.ended}")
                yield
        finally:
            self._tell_end()

    @contextmanager
    def _turn(self, key: str = "") -> Iterator[None]:
        """Waits for the step or call before this one, and ends a carried one with another key."""
        with self._in_use(), self._stepping:
            if (step := self._running.carried_step()) and step.key != key:
                task, sink, cancel = _task_of(step), _Unheard(), threading.Event()
                cancel.set()
                execution = StepExecution(self._sandbox, self._channel, task, sink, cancel)
                self._execute(execution, self._channel, task, sink)
            with self._resetting:  # Each step has a peak of its own.
                self._cpu_before += self._sandbox.consumed().cpu_seconds
                self._sandbox.reset_usage()
            self._kills_survived = self._sandbox.memory_kills()
            try:
                yield
            finally:
                if self._sandbox.out_of_memory():
                    self._note_end(OUT_OF_MEMORY)

    @contextmanager
    def _unbroken(self, under_way: Callable[[], bool] = lambda: True) -> Iterator[None]:
        """Ends the session if the block leaves the stream in a state that nobody knows."""
        try:
            yield
        except Refused:
            raise
        except Broken as error:
            self._note_end(str(error))
            raise
        except BaseException:
            if under_way():
                self._note_end("a step was broken off")
            raise

    def _execute(
        self, execution: StepExecution, channel: Channel, task: Task, sink: Sink
    ) -> Outcome:
        task = replace(task, egress=None, trust=b"", network_files={})
        execution.carried = self._running.carried.get(task.key)
        following = self._running.following(execution, channel.number)
        try:
            with self._unbroken(lambda: execution.started), following:
                outcome, collected = exchange.execute(execution, channel, task, sink)
        except Broken:
            raise SandboxStartError(f"the step could not be loaded: {self.ended}") from None
        if execution.started and execution.exit_code is None:
            self._note_end(execution.fault or "the sandbox died")
        elif not collected:
            self._note_end("the sandbox failed while a step's files were collected")
        elif self._sandbox.out_of_memory():
            self._note_end(OUT_OF_MEMORY)
        return outcome

    def _call(self, call: FileCall, sink: Sink, user: str, cwd: str) -> Outcome:
        sink.beginning()
        request = marshalled(protocol.CALL, *call.request, encode(user), encode(cwd))
        try:
            with self._unbroken(lambda: False):
                exchange.send(self._channel, chain([request], call.input_frames()))
            with self._unbroken():
                sink.ended()
                return call.receive(sink)
        except Refused as error:
            raise InvalidAction(str(error)) from None
        except Broken:
            status = Status.OUT_OF_MEMORY if self._ran_out_of_memory else Status.LOST
            return Outcome(status=status, error=self.ended, variables_lost=True)

    def _note_end(self, why: str) -> None:
        with self._ending:
            if not self.ended:
                killed = self._sandbox.memory_kills() > self._kills_survived
                self._ran_out_of_memory = killed or self._sandbox.out_of_memory()
                self.ended = OUT_OF_MEMORY if self._ran_out_of_memory else why
                self._sandbox.kill()

    def _tell_end(self) -> None:
        """Apart from `_note_end`, so that the callback finds no lock held and may `close`."""
        if self.ended:
            with self._ending:
                on_end, self._on_end = self._on_end, None
            if on_end:
                on_end()

    def _end(self, why: str) -> None:
        self._note_end(why)
        self._tell_end()


class _Unheard:
    """The sink of a carried command that nobody has adopted."""

    def beginning(self) -> None:
        pass

    def output(self, stream: Stream, data: bytes) -> None:
        pass

    def ended(self) -> None:
        pass

    def file(self, name: str, content: Iterable[bytes]) -> None:
        deque(content, maxlen=0)


def _task_of(command: CarriedCommand) -> Task:
    return Task(kind=command.kind, key=command.key, outputs=command.outputs, timeout=math.inf)
