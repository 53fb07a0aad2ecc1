"""Runs a session's commands in its one sandbox. All that comes back is treated as hostile."""

import errno
import socket
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import replace
from itertools import chain
from typing import Any

from goldcage_core.contract.operations import FileOperation, StopInterpreter
from goldcage_core.contract.options import USUAL_CWD, USUAL_USER
from goldcage_core.contract.status import Status
from goldcage_core.errors import InvalidAction
from goldcage_core.stream_socket import StreamSocket
from goldcage_workers.agent_link import exchange, session_start
from goldcage_workers.agent_link.carrying import Carried, CarriedCommand, FrozenState
from goldcage_workers.agent_link.channel import Broken, Channel, Refused
from goldcage_workers.agent_link.ending import OUT_OF_MEMORY, Ending
from goldcage_workers.agent_link.exchange import encode
from goldcage_workers.agent_link.file_calls import FileCall
from goldcage_workers.agent_link.freezing import Frozen, at_rest
from goldcage_workers.agent_link.idler import Idler
from goldcage_workers.agent_link.interpreter_names import DEFAULT, InterpreterNames
from goldcage_workers.agent_link.link import Link
from goldcage_workers.agent_link.process import Process, ProcessExecution
from goldcage_workers.agent_link.running import Running
from goldcage_workers.agent_link.sandbox import Sandbox, SandboxStartError
from goldcage_workers.agent_link.session_start import Surroundings, marshalled
from goldcage_workers.agent_link.step_execution import LOST_EARLIER, STOP_SECONDS, StepExecution
from goldcage_workers.agent_link.task import Outcome, Sink, Task
from goldcage_workers.agent_link.tunnel_ends import EgressEnd, PortsEnd
from goldcage_workers.agent_link.unheard import Unheard
from goldcage_workers.guest import protocol

__all__ = ["OUT_OF_MEMORY", "STOP_SECONDS", "Stepper"]

_ENDED = "the session has ended, with its files and variables"


class Stepper:
    """Runs steps and file calls in a session's sandbox, one at a time, and processes beside them.

    It takes a sandbox that has run nothing or was just restored, or raises `SandboxStartError`.

    `env`, `egress` and `trust` are as in a `Task`, but for the whole session. `user` and `cwd`
    are those of its Python; if they cannot be had, it raises `InvalidAction`. `on_end` is called
    once, from any thread, if the sandbox ends before `close`. The caller destroys it.

    A sandbox that was restored comes with the state from `frozen`, and may be a `copy`. One that
    stands in for a memory image has `variables_lost`. The first cell's outcome repeats that, in the
    default interpreter and in each of the named `interpreters` that the image had.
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
        interpreters: Iterable[str] = (),
    ) -> None:
        self._sandbox, self._ending = sandbox, Ending(sandbox, on_end)
        self._stepping = threading.Lock()
        self._resetting, self._cpu_before = threading.Lock(), 0.0
        sandbox.spoiled = True
        self._left = False
        self._names = InterpreterNames(variables_lost, dict.fromkeys(interpreters, variables_lost))
        self._link = Link(sandbox.stream, sandbox.now)
        self._channel, self._ports = Channel(self._link), PortsEnd(self._link)
        self._running = Running(self._link)
        self._idler = Idler(sandbox, self._link, self._stepping.locked, self._ending.fault)
        if egress:
            EgressEnd(self._link, egress)
        surroundings = Surroundings(env or {}, bool(egress), trust, network_files or {})
        try:
            sandbox.outlive_offenders()
            if restored is None:
                session_start.begin(
                    self._channel, surroundings, user, cwd, awaits_layers=bool(variables_lost)
                )
            else:
                self._take_up(FrozenState.model_validate(restored), surroundings, copy)
        except (Broken, OSError) as error:
            if isinstance(error, Refused) and restored is None:
                raise InvalidAction(str(error)) from None
            raise SandboxStartError(f"the session could not be started: {error}") from None
        self._idler.start()

    @property
    def ended(self) -> str | None:
        """Why there can be no more steps."""
        return self._ending.why

    @property
    def carried(self) -> Mapping[str, CarriedCommand]:
        """By key, what ran when the sandbox was saved. A task with that key adopts the command."""
        return dict(self._running.carried)

    @property
    def interpreters(self) -> list[str]:
        """The names of its interpreters, besides the default one."""
        return list(self._names.named)

    @property
    def finished(self) -> int:
        """How many of its commands have come to an end."""
        return self._running.finished

    def run(self, task: Task, sink: Sink, cancel: threading.Event | None = None) -> Outcome:
        """Runs one step, which `cancel` stops. Afterwards, `ended` says whether there can be more.

        If it never began, raises `SandboxStartError`, or `InvalidAction` if it never could.
        """
        with self._turn(task.key), self._names.admitting(task.interpreter_name):
            execution = StepExecution(
                self._sandbox, self._channel, task, sink, cancel or threading.Event()
            )
            outcome = self._execute(execution, self._channel, task, sink)
            self._ending.survived()
            ended = self.ended
        if not execution.started:
            return outcome
        outcome = execution.cell.added_to(outcome, exited=execution.exit_code is not None)
        loss = f"{_ENDED}: {ended}" if ended else execution.loss
        if task.kind == "python":
            earlier = self._names.tell(task.interpreter_name)
            loss = loss or earlier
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
                    self._ending.survived()
                return outcome
        finally:
            process.ended()

    def drop(self, key: str, *, kill: bool) -> None:
        """Ends a carried command that nobody will adopt, or lets a process run on unheard."""
        if command := self._running.disown(key):
            threading.Thread(target=self._follow, args=[command, kill], daemon=True).start()

    @contextmanager
    def frozen(self, *, leaving: bool = False) -> Iterator[Frozen]:
        """Freezes the agent for the block, after the exchange under way. Raises `Broken`.

        With `leaving`, the state has each command's output too. No reader may then hold one back.
        """
        with self._in_use(), ExitStack() as stack:
            with self._ending.if_broken(lambda: False):
                stack.enter_context(
                    at_rest(self._sandbox, self._channel, self._running, settled=leaving)
                )
            state = FrozenState(
                last_id=self._link.last_id,
                commands=self._running.commands(with_output=leaving),
                variables_lost=self._names.default_lost,
                interpreters=self._names.named,
            )
            yield Frozen(state, self._leave)

    def connect(self, port: int) -> StreamSocket:
        """Connects to a port on the sandbox's loopback, or raises `OSError`."""
        try:
            with self._in_use():
                try:
                    return self._ports.connect(port)
                except Broken as error:
                    self._ending.note(str(error))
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
            outcome = self._call(FileCall(self._channel, operation, max_bytes), sink, user, cwd)
            if isinstance(operation, StopInterpreter):
                self._names.free(operation.called or DEFAULT)
            return outcome

    @contextmanager
    def channel(self) -> Iterator[Channel]:
        """Lends the channel for one whole exchange. If the block raises, the session ends."""
        with self._turn(), self._lent(self._channel):
            yield self._channel

    @contextmanager
    def channel_beside(self) -> Iterator[Channel]:
        """Lends a channel of its own as `channel` does, but waits for no step to end."""
        with self._in_use(), Channel.beside(self._link) as channel, self._lent(channel):
            yield channel

    def cpu_seconds(self) -> float:
        """Gives all that the sandbox has used, in steps and between them, to any thread."""
        with self._resetting:
            return self._cpu_before + self._sandbox.consumed().cpu_seconds

    def close(self) -> None:
        """Kills the sandbox, and waits for the commands that were running to return."""
        self._ending.intended("it was closed")
        self._idler.close()

    def _channel_of(self, carried: CarriedCommand | None) -> AbstractContextManager[Channel]:
        return self._running.channel(carried) if carried else Channel.beside(self._link)

    def _take_up(self, state: FrozenState, surroundings: Surroundings, copy: bool) -> None:
        self._names = InterpreterNames(state.variables_lost, state.interpreters)
        self._running.expect(state)
        numbers = session_start.thaw(self._channel, surroundings, copy=copy)
        with self._link.lock:
            self._running.confirm(numbers)

    def _leave(self) -> None:
        self._left = True
        with self._link.lock:  # Or a command that wakes could take this for a fault.
            self._link.fail(Carried())
            self._ending.intended("it has left this worker")

    def _follow(self, command: CarriedCommand, kill: bool) -> None:
        unheard, process = Unheard(command), Process(command.terminal, lambda *_: None)
        if kill:
            process.cancel()
        with suppress(SandboxStartError, Carried):
            if command.is_step:
                with self._turn():
                    return
            self.run_beside(unheard.task, unheard, process)

    def _end_carried(self, step: CarriedCommand) -> None:
        unheard, cancel = Unheard(step), threading.Event()
        cancel.set()
        execution = StepExecution(self._sandbox, self._channel, unheard.task, unheard, cancel)
        self._execute(execution, self._channel, unheard.task, unheard)
        if execution.loss:
            self._names.lose(step.interpreter_name, LOST_EARLIER)

    @contextmanager
    def _lent(self, channel: Channel) -> Iterator[None]:
        try:
            with channel.turn(), self._ending.if_broken():
                yield
        except Broken:
            raise Broken(self.ended) from None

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
            self._ending.tell()

    @contextmanager
    def _turn(self, key: str = "") -> Iterator[None]:
        """Waits for the step or call before this one, and ends a carried one with another key."""
        with self._in_use(), self._stepping:
            if (step := self._running.carried_step()) and step.key != key:
                self._end_carried(step)
            with self._resetting:  # Each step has a peak of its own.
                self._cpu_before += self._sandbox.consumed().cpu_seconds
                self._sandbox.reset_usage()
            self._ending.survived()
            try:
                yield
            finally:
                self._ending.check_memory()

    def _execute(
        self, execution: StepExecution, channel: Channel, task: Task, sink: Sink
    ) -> Outcome:
        task = replace(task, egress=None, trust=b"", network_files={})
        execution.carried = self._running.carried.get(task.key)
        following = self._running.following(execution, channel.number)
        try:
            with self._ending.if_broken(lambda: execution.started), following:
                outcome, collected = exchange.execute(execution, channel, task, sink)
        except Broken:
            raise SandboxStartError(f"the step could not be loaded: {self.ended}") from None
        if execution.started and execution.exit_code is None:
            self._ending.note(execution.fault or "the sandbox died")
        elif not collected:
            self._ending.note("the sandbox failed while a step's files were collected")
        self._ending.check_memory()
        return outcome

    def _call(self, call: FileCall, sink: Sink, user: str, cwd: str) -> Outcome:
        sink.beginning()
        request = marshalled(protocol.CALL, *call.request, encode(user), encode(cwd))
        try:
            with self._ending.if_broken(lambda: False):
                exchange.send(self._channel, chain([request], call.input_frames()))
            with self._ending.if_broken():
                sink.ended()
                return call.receive(sink, cwd)
        except Refused as error:
            raise InvalidAction(str(error)) from None
        except Broken:
            status = Status.OUT_OF_MEMORY if self.ended == OUT_OF_MEMORY else Status.LOST
            return Outcome(status=status, error=self.ended, variables_lost=True)
