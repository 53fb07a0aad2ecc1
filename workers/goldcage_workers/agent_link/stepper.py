"""Runs a session's commands in its one sandbox. All that comes back is treated as hostile."""

import errno
import marshal
import math
import socket
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain
from typing import Any

from goldcage_core.contract.operations import FileOperation
from goldcage_core.contract.options import USUAL_CWD, USUAL_USER
from goldcage_core.contract.status import Status
from goldcage_core.errors import InvalidAction
from goldcage_core.policy.variables import PROXY_PORT, TRUST_PATH
from goldcage_core.stream_socket import StreamSocket
from goldcage_workers.agent_link import bundle, exchange
from goldcage_workers.agent_link.channel import Broken, Channel, Refused
from goldcage_workers.agent_link.exchange import LOAD_PATIENCE, encode
from goldcage_workers.agent_link.file_calls import FileCall
from goldcage_workers.agent_link.idler import Idler
from goldcage_workers.agent_link.link import Link
from goldcage_workers.agent_link.process import Process, ProcessExecution
from goldcage_workers.agent_link.sandbox import Sandbox, SandboxStartError
from goldcage_workers.agent_link.step_execution import STOP_SECONDS, StepExecution
from goldcage_workers.agent_link.task import Outcome, Sink, Task
from goldcage_workers.agent_link.tunnel_ends import EgressEnd, PortsEnd
from goldcage_workers.guest import protocol
from goldcage_workers.guest.protocol import frame

__all__ = ["OUT_OF_MEMORY", "STOP_SECONDS", "Stepper"]

OUT_OF_MEMORY = "its sandbox ran out of memory; raise memory_mb"
_ENDED = "the session has ended, with its files and variables"


class Stepper:
    """Runs steps and file calls in a session's sandbox, one at a time, and processes beside them.

    It takes a sandbox that has run nothing, or raises `SandboxStartError`.

    `env`, `egress` and `trust` are as in a `Task`, but for the whole session. `user` and `cwd`
    are those of its Python; if they cannot be had, it raises `InvalidAction`. `on_end` is called
    once, from any thread, if the sandbox ends before `close`. The caller destroys it.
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
        for_init, for_agent, scripts = bundle.session_code()
        variables = {encode(name): encode(value) for name, value in (env or {}).items()}
        files = {**scripts, **(network_files or {}), **({TRUST_PATH: trust} if trust else {})}
        port = PROXY_PORT if egress else 0
        settings = variables, encode(user), encode(cwd), port, files
        self._link = Link(sandbox.stream, sandbox.now)
        self._channel, self._ports = Channel(self._link), PortsEnd(self._link)
        self._idler = Idler(sandbox, self._link, self._stepping.locked, self._end)
        if egress:
            EgressEnd(self._link, egress)
        try:
            sandbox.outlive_offenders()
            opening = _marshalled(protocol.SESSION, for_init, for_agent, settings)
            exchange.send(self._channel, [opening])
            self._channel.expect(protocol.READY, self._channel.now() + LOAD_PATIENCE)
        except Refused as error:
            raise InvalidAction(str(error)) from None
        except (Broken, OSError) as error:
            raise SandboxStartError(f"the session could not be started: {error}") from None
        self._idler.start()

    def run(self, task: Task, sink: Sink, cancel: threading.Event | None = None) -> Outcome:
        """Runs one step, which `cancel` stops. Afterwards, `ended` says whether there can be more.

        If it never began, raises `SandboxStartError`, or `InvalidAction` if it never could.
        """
        with self._turn():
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
        return replace(outcome, error=loss, variables_lost=bool(loss))

    def run_beside(self, task: Task, sink: Sink, process: Process) -> Outcome:
        """Runs a process to its end, whatever else runs. It raises as `run` does."""
        try:
            with self._in_use(), Channel.beside(self._link) as channel:
                execution = ProcessExecution(self._sandbox, channel, task, sink, process)
                outcome = self._execute(execution, channel, task, sink)
                if not self.ended:
                    self._kills_survived = self._sandbox.memory_kills()
                return outcome
        finally:
            process.ended()

    def connect(self, port: int) -> StreamSocket:
        """Connects to a port on the sandbox's loopback, or raises `OSError`."""
        try:
            with self._in_use():
                try:
                    return self._ports.connect(port)
                except Broken as error:
                    self._note_end(str(error))
        except SandboxStartError:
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

    @contextmanager
    def _in_use(self) -> Iterator[None]:
        try:
            with self._idler.in_use():
                if self.ended:
                    raise SandboxStartError(f"the session has ended: {self.ended}")
                yield
        finally:
            self._tell_end()

    @contextmanager
    def _turn(self) -> Iterator[None]:
        """Waits for the step or call before this one."""
        with self._in_use(), self._stepping:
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
        try:
            with self._unbroken(lambda: execution.started):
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
        request = _marshalled(protocol.CALL, *call.request, encode(user), encode(cwd))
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


def _marshalled(kind: int, *values: object) -> bytes:
    return frame(kind, marshal.dumps(values, protocol.MARSHAL_VERSION))  # type: ignore[arg-type]
