"""Runs a stage's RUN steps in one sandbox, or takes their layers from the cache."""

import errno
import hashlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

from goldcage_core.contract.status import Status
from goldcage_core.dockerfile.syntax import Instruction
from goldcage_core.errors import InvalidAction
from goldcage_workers.agent_link.channel import Broken
from goldcage_workers.agent_link.layer_calls import LayerCalls
from goldcage_workers.agent_link.stepper import Stepper
from goldcage_workers.agent_link.task import Outcome, Task
from goldcage_workers.builds.archives import PIECE
from goldcage_workers.builds.copying import LayerWriter
from goldcage_workers.builds.owners import ROOT
from goldcage_workers.builds.site import BuildSite
from goldcage_workers.builds.state import State
from goldcage_workers.builds.workspace import Workspace
from goldcage_workers.images.store import Image

MAX_OUTPUT = 16 << 20
"""Of each of a step's streams. The job's own `max_output` applies besides."""

_SCRIPT = "/run/action/here-document"
_MAX_ARGUMENT = (128 << 10) - 1


class Runner(ExitStack):
    """The sandbox of one stage. It starts at the first RUN that is not cached."""

    def __init__(
        self,
        site: BuildSite,
        state: State,
        workspace: Workspace,
        empty: Callable[[], Image],
        *,
        cache: bool,
    ) -> None:
        super().__init__()
        self._state, self._workspace, self._site = state, workspace, site
        self._empty, self._use_cache = empty, cache
        self._session: tuple[Stepper, LayerCalls] | None = None
        self._layers_held = 0

    def run(self, step: Instruction) -> None:
        """Adds the step's layer to the stage. Raises `ValueError` if the step fails."""
        state = self._state
        argv, script = _command(step, state.shell)
        task = Task(
            kind="command",
            args=argv,
            env=state.variables,
            user=state.user or "root",
            cwd=state.workdir or "/",
            timeout=self._site.seconds_left(),
            max_output=MAX_OUTPUT,
        )
        key = state.key(argv, script, sorted(task.env.items()), task.user, task.cwd)
        layer = self._workspace.new("layer")
        if self._use_cache and (cached := self._site.cached(key)) is not None:
            self._site.log(b"cached\n")
            with self._writing(layer) as write:
                for data in cached:
                    write(data)
            self._add(layer)
        else:
            self._execute(task, script, layer)
            self._add(layer)
            self._layers_held = len(state.layers)
            self._site.cache(key, layer)

    def _add(self, layer: Path) -> None:
        # By its content, so that no later step's cached layer is laid on another run's files.
        with layer.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
        self._state.add(layer, digest, self._workspace)

    def _execute(self, task: Task, script: str | None, layer: Path) -> None:
        is_new = not self._session
        if not self._session:
            stepper = self.enter_context(self._site.sandbox(self._state.image or self._empty()))
            self._session = stepper, LayerCalls(stepper, self._site.seconds_left)
        stepper, calls = self._session
        with self._explained("the stage's files could not be put in its sandbox"):
            for earlier in self._state.layers[self._layers_held :]:
                self._send(calls, earlier)
            if script:
                with LayerWriter(self._state.rootfs, self._workspace, ROOT) as writer:
                    writer.text(_SCRIPT, script.encode(), 0o755)
                self._send(calls, writer.path)
            if is_new:
                calls.mark()
        log = _Log(self._site.log)
        try:
            outcome = stepper.run(task, log)
        except InvalidAction as error:
            raise ValueError(error.problem) from None
        log.end_line()
        self._site.check()
        if outcome.status != Status.SUCCEEDED:
            raise ValueError(_failure(outcome))
        with self._explained("its changes could not be read"), self._writing(layer) as write:
            calls.export(write)

    def _send(self, calls: LayerCalls, layer: Path) -> None:
        with layer.open("rb") as file:
            calls.apply(iter(partial(file.read, PIECE), b""))

    @contextmanager
    def _writing(self, layer: Path) -> Iterator[Callable[[bytes], None]]:
        def write(data: bytes) -> None:
            self._workspace.take(len(data))
            file.write(data)

        with layer.open("xb") as file:
            yield write

    @contextmanager
    def _explained(self, what: str) -> Iterator[None]:
        try:
            yield
        except Broken as error:
            self._site.check()
            raise ValueError(f"{what}: {error}") from None
        except OSError as error:
            if error.errno is None:  # The site's own.
                raise
            mend = "; raise disk_mb" if error.errno == errno.ENOSPC else ""
            raise ValueError(f"{what}: {error.strerror}{mend}") from None


def _command(step: Instruction, shell: tuple[str, ...]) -> tuple[list[str], str | None]:
    """Gives a RUN's argv, and the content of the file that it runs, if it is a script."""
    text, script = step.text, None
    if _is_only_a_document(step):
        text = step.documents[0].content
        if text.startswith("#!"):
            text, script = _SCRIPT, text
    else:
        text += "".join(f"\n{document.raw}{document.name}" for document in step.documents)
    argv = step.array or [*shell, text]
    if any("\0" in word or len(word.encode(errors="replace")) > _MAX_ARGUMENT for word in argv):
        raise ValueError("the command is over 128 KiB, or has a null in it; COPY it as a script")
    return argv, script


def _is_only_a_document(step: Instruction) -> bool:
    return len(step.documents) == 1 and step.text.strip("<-'\"\\ \t") == step.documents[0].name


def _failure(outcome: Outcome) -> str:
    if outcome.status == Status.FAILED:
        return f"RUN exited with code {outcome.exit_code}; see the build's log"
    if outcome.status == Status.OUT_OF_MEMORY:
        return "RUN ran out of memory; raise memory_mb"
    if outcome.status == Status.TIMED_OUT:
        return "RUN ran out of time; raise timeout"
    return f"RUN was lost: {outcome.error}"


class _Log:
    """A step's sink, which puts both of its streams in the build's log."""

    def __init__(self, log: Callable[[bytes], None]) -> None:
        self._log = log
        self._in_line = False

    def output(self, stream: str, data: bytes) -> None:
        self._in_line = not data.endswith(b"\n")
        self._log(data)

    def end_line(self) -> None:
        if self._in_line:
            self._log(b"\n")

    def beginning(self) -> None:
        pass

    def ended(self) -> None:
        pass

    def file(self, name: str, content: Iterable[bytes]) -> None:
        pass
