"""The one path of every task, alone in its sandbox or in a session. It believes no answer."""

import marshal
from collections.abc import Iterable, Iterator
from functools import partial

from goldcage_core.contract.result import STREAMS
from goldcage_core.contract.status import Status
from goldcage_core.errors import InvalidAction
from goldcage_core.policy.variables import PROXY_PORT, TRUST_PATH
from goldcage_workers.agent_link.channel import Broken, Channel, Refused
from goldcage_workers.agent_link.collection import Collection
from goldcage_workers.agent_link.execution import Execution
from goldcage_workers.agent_link.link import Link
from goldcage_workers.agent_link.sandbox import Sandbox, SandboxStartError
from goldcage_workers.agent_link.task import Content, Outcome, Sink, Task
from goldcage_workers.agent_link.tunnel_ends import EgressEnd
from goldcage_workers.guest import protocol
from goldcage_workers.guest.protocol import frame

LOAD_PATIENCE = 120.0
"""Seconds that a sandbox may take over each piece of its inputs."""

PIECE = 1 << 18
_EXITED = (Status.SUCCEEDED, Status.FAILED)


def run(sandbox: Sandbox, task: Task, sink: Sink) -> Outcome:
    """Runs one task in a sandbox, and returns its outcome. The caller destroys the sandbox.

    If the action never began, raises `SandboxStartError`, or `InvalidAction` if it never could.
    """
    sandbox.spoiled = True
    link = Link(sandbox.stream, sandbox.now)
    channel = Channel(link)
    execution = Execution(sandbox, channel, task, sink)
    if task.egress:
        EgressEnd(link, task.egress)
    try:
        outcome, collected = execute(execution, channel, task, sink)
    except Broken as error:
        why = "memory ran out; raise memory_mb" if sandbox.out_of_memory() else error
        raise SandboxStartError(f"the action could not be loaded: {why}") from None
    finally:
        link.close()
    if collected:
        sandbox.spoiled = outcome.status not in _EXITED or not link.drained
    elif execution.exit_code is not None:
        sandbox.kill()
    return outcome


def execute(execution: Execution, channel: Channel, task: Task, sink: Sink) -> tuple[Outcome, bool]:
    """Loads a task, starts it, watches it to its end, and collects its files.

    Returns the outcome, and whether the agent kept to the protocol until the last file.
    If the task never began, it raises `Broken`, or `InvalidAction` if it never could.
    """
    if execution.carried:
        with channel.turn():  # So that a freeze finds it either adopted or not.
            sink.beginning()
            execution.start()
    elif not _begin(execution, channel, task, sink):
        return Outcome(status=Status.CANCELLED), True
    execution.until_end()
    status, fault = execution.verdict()
    sink.ended()

    collection = Collection(channel, task, sink)
    collected = files_lost = False
    if execution.exit_code is None:
        collection.abandon()
    elif not (collected := collection.receive()):
        files_lost = bool(task.outputs)
    outcome = Outcome(
        status=status,
        exit_code=execution.exit_code if status in _EXITED else None,
        limit=execution.limit if status == Status.TIMED_OUT else None,
        truncated=not execution.cuts.keys().isdisjoint(STREAMS),
        cuts=execution.cuts,
        file_modes=collection.modes,
        file_errors=collection.errors,
        skipped_files=tuple(collection.skipped),
        files_lost=files_lost,
        error=fault,
    )
    return outcome, collected


def _begin(execution: Execution, channel: Channel, task: Task, sink: Sink) -> bool:
    """Loads the task and starts it, unless it is cancelled first."""
    with channel.turn():
        try:
            send(channel, _frames(task, channel.number, execution.terminal))
            execution.ready(channel.expect(protocol.READY, channel.now() + LOAD_PATIENCE))
        except Refused as error:
            raise InvalidAction(str(error)) from None
        try:
            if not execution.cancelled:
                sink.beginning()
                execution.start()
        finally:
            if not execution.started:
                channel.post(protocol.WITHDRAW)
    return execution.started


def send(channel: Channel, frames: Iterable[bytes]) -> None:
    """Sends a request, and withdraws it if one of its inputs cannot be read."""
    sent = False
    try:
        for batch in batches(frames):
            sent = True
            channel.send(batch, channel.now() + LOAD_PATIENCE)
    except BaseException:
        if sent:
            channel.post(protocol.WITHDRAW)
        raise


def batches(pieces: Iterable[bytes]) -> Iterator[bytes]:
    """Joins frames into runs of about `PIECE` bytes, so that a small task takes one write."""
    batch = bytearray()
    for piece in pieces:
        batch += piece
        if len(batch) >= PIECE:
            yield bytes(batch)
            batch.clear()
    yield bytes(batch)


def _frames(task: Task, number: int, terminal: bytes) -> Iterator[bytes]:
    inputs: dict[bytes, Content] = {}
    if task.kind not in ("command", "watch"):
        inputs[protocol.SCRIPT] = lambda: [task.source]
    if task.stdin is not None:
        inputs[protocol.STDIN] = task.stdin
    if task.trust:
        inputs[TRUST_PATH.encode()] = lambda: [task.trust]
    for path, data in task.network_files.items():
        inputs[path.encode()] = partial(list, [data])
    # Folders go first, so that a file takes the place of one in them.
    for name in sorted(task.files, key=lambda name: (name not in task.unpack, name != ".")):
        if name != "." and protocol.safe_name(encode(name)) is None:
            raise SandboxStartError(f"the input {name[:80]!r} is not a plain relative path")
        mode = f"\0{task.modes[name]}" if name in task.modes else ""
        inputs[encode(name + ("/" if name in task.unpack else mode))] = task.files[name]
    header = {
        "kind": task.kind,
        "args": [encode(arg) for arg in task.args],
        "env": {encode(name): encode(value) for name, value in task.env.items()},
        "outputs": [encode(pattern) for pattern in task.outputs],
        "max_output": task.max_output,
        "max_file_bytes": task.max_file_bytes,
        "user": encode(task.user),
        "cwd": encode(task.cwd),
        "port": PROXY_PORT if task.egress else 0,
        "terminal": terminal,
        "shell_name": encode(task.shell_name),
        "interpreter_name": encode(task.interpreter_name),
    }
    yield frame(protocol.TASK, marshal.dumps(header, protocol.MARSHAL_VERSION), number)
    for target, content in inputs.items():
        yield frame(protocol.INPUT, target, number)
        yield from data_frames(content(), number)
    yield frame(protocol.LOADED, b"", number)


def data_frames(content: Iterable[bytes], number: int = protocol.STEPS) -> Iterator[bytes]:
    for data in content:
        for at in range(0, len(data), PIECE):
            yield frame(protocol.DATA, data[at : at + PIECE], number)


def encode(text: str) -> bytes:
    return text.encode(errors="surrogateescape")
