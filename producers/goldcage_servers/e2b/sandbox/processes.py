"""Commands and terminals, which are a session's processes."""

import base64
import signal
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, asynccontextmanager, suppress
from functools import partial
from typing import Any, Literal

from pydantic import Base64Bytes

from goldcage import Action, AsyncProcess, GoldcageError, Status, WaitTimeout
from goldcage.adapter_tools import job_summary, within_ceiling
from goldcage.server_api import Route, process_output
from goldcage_core.contract.operations import Start
from goldcage_core.contract.options import DAY
from goldcage_core.explain import quote
from goldcage_core.ledger.jobs.excerpts import Contents
from goldcage_servers.e2b.requests import Asked
from goldcage_servers.e2b.sandbox import connect
from goldcage_servers.e2b.sandbox.connect import Message
from goldcage_servers.e2b.sandboxes import Sandbox
from goldcage_servers.gateway.problems import Problem

TAG = "e2b.tag"
DYING = 5.0
"""Seconds for which a kill waits, so that the process is gone when it returns."""
RECENT = 100
"""A session's latest jobs, among which a process that has ended can still be connected to."""

_SIGNALS = {"SIGNAL_SIGKILL": signal.SIGKILL, "SIGNAL_SIGTERM": signal.SIGTERM}


class Config(Asked):
    cmd: str
    args: list[str] = []
    envs: dict[str, str] = {}
    cwd: str = ""


class Size(Asked):
    cols: int = 0
    rows: int = 0


class Pty(Asked):
    size: Size = Size(cols=80, rows=24)


class Starting(Asked):
    process: Config
    pty: Pty | None = None
    tag: str = ""
    stdin: bool = True


class Selector(Asked):
    pid: int = 0
    tag: str = ""

    def selects(self, pid: int | None, labels: dict[str, str]) -> bool:
        return labels.get(TAG) == self.tag if self.tag else pid == self.pid


class Selected(Asked):
    process: Selector


class Input(Asked):
    stdin: Base64Bytes = b""
    pty: Base64Bytes = b""


class Data(Asked):
    input: Input = Input()


class Sending(Selected, Data):
    pass


class Streaming(Asked):
    start: Selected | None = None
    data: Data = Data()


class Signalling(Selected):
    signal: Literal["SIGNAL_SIGKILL", "SIGNAL_SIGTERM"]


class Resizing(Selected):
    pty: Pty


async def start(sandbox: Sandbox, asked: Starting) -> AsyncGenerator[Message, None]:
    config, user, pty = asked.process, connect.user_of(sandbox), asked.pty
    options: dict[str, Any] = {
        "user": user,
        "cwd": await existing_folder(sandbox, config.cwd, user) if config.cwd else None,
        "env": sandbox.environment(user) | config.envs,
        "stdin": None if asked.stdin or pty else b"",
        "labels": {TAG: asked.tag} if asked.tag else None,
    }

    async def started(timeout: float | None = None) -> AsyncProcess:
        options["timeout"] = timeout
        action = Action.command([config.cmd, *config.args], **options)
        return await sandbox.session.start(action, (pty.size.cols, pty.size.rows) if pty else False)

    timeout = connect.timeout_of(sandbox)
    process = await (
        within_ceiling("timeout", min(timeout, DAY), started) if timeout else started()
    )
    async with aclosing(_events(sandbox, process, (0, 0))) as events:
        async for event in events:
            yield event


async def attach(sandbox: Sandbox, asked: Selected) -> AsyncGenerator[Message, None]:
    tenancy, gateway = sandbox.tenancy, sandbox.tenancy.gateway
    process = await _running(sandbox, asked.process, or_ended=True)
    route = Route(tenancy.backend, tenancy.sessions, sandbox.id, process.id)
    now = await gateway.one(partial(process_output.written, route))
    async with aclosing(_events(sandbox, process, now)) as events:
        async for event in events:
            yield event


async def list_processes(sandbox: Sandbox, _: Asked) -> Message:
    ledger = sandbox.tenancy.gateway.ledger

    def described(process: AsyncProcess) -> list[Message]:
        if not (job := ledger.results.unfinished(process.id)):
            return []
        spec = Contents(ledger.connection, job).spec()
        cmd, *args = spec.argv or [spec.kind]
        added = sandbox.environment(spec.user).items()
        envs = {name: value for name, value in spec.env.items() if (name, value) not in added}
        config = {"cmd": cmd, "args": args, "envs": envs, "cwd": spec.cwd}
        tag = {"tag": process.labels[TAG]} if TAG in process.labels else {}
        return [{"pid": process.pid, "config": config, **tag}]

    running = await sandbox.session.processes()
    found = await sandbox.tenancy.gateway.call(lambda: [*map(described, running)])
    return {"processes": [each for one in found for each in one]}


async def send_input(sandbox: Sandbox, asked: Sending) -> Message:
    async with _writing(sandbox, asked.process) as process:
        await process.write(asked.input.stdin + asked.input.pty)
    return {}


async def stream_input(sandbox: Sandbox, messages: AsyncGenerator[Streaming, None]) -> None:
    if not (first := await anext(messages, None)) or not first.start:
        raise Problem(400, "the first message must be 'start'")
    async with _writing(sandbox, first.start.process) as process:
        async for message in messages:
            if data := message.data.input.stdin + message.data.input.pty:
                await process.write(data)


async def close_stdin(sandbox: Sandbox, asked: Selected) -> Message:
    async with _writing(sandbox, asked.process) as process:
        await process.close_stdin()
    return {}


async def send_signal(sandbox: Sandbox, asked: Signalling) -> Message:
    async with _writing(sandbox, asked.process) as process:
        await process.signal(number := _SIGNALS[asked.signal])
    if number == signal.SIGKILL:
        with suppress(WaitTimeout):
            await process.result(DYING)
    return {}


async def resize(sandbox: Sandbox, asked: Resizing) -> Message:
    async with _writing(sandbox, asked.process) as process:
        await process.resize(asked.pty.size.cols, asked.pty.size.rows)
    return {}


async def existing_folder(sandbox: Sandbox, given: str, user: str) -> str:
    """Makes a working folder absolute. The session would make a missing one, and E2B does not."""
    path, session = sandbox.path(given, user), sandbox.session
    if path == sandbox.info.cwd:
        return path
    if sandbox.info.unfinished:  # A call on files would wait for that step, which may be a cell.
        test = await session.start(Action.command(["test", "-d", path], stdin=b"", keep=60))
        if (await test.result()).status == Status.SUCCEEDED:
            return path
    else:
        with suppress(FileNotFoundError, NotADirectoryError):
            if (await session.stat(path, follow=True)).kind == "directory":
                return path
    raise Problem(400, f"cwd {quote(path)} does not exist, or is not a folder")


async def _events(
    sandbox: Sandbox, process: AsyncProcess, since: tuple[int, int]
) -> AsyncGenerator[Message, None]:
    yield {"event": {"start": {"pid": process.pid or 0}}}
    # The caller may pause the sandbox before we have attached, and it must then stay paused.
    tenancy = sandbox.tenancy
    route = Route(tenancy.backend, tenancy.sessions, sandbox.id, process.id, resumes=False)
    following = partial(process_output.read, route, since, True, True)
    async with aclosing(tenancy.gateway.drive(following)) as chunks:
        async for chunk in chunks:
            if chunk.dropped:  # The protocol cannot say so, and a gap must not pass for output.
                raise GoldcageError(f"{chunk.dropped:,} bytes of the command's output were lost")
            data = {"pty" if process.tty else chunk.stream: base64.b64encode(chunk.data).decode()}
            yield {"event": {"data": data}}
    yield {"event": {"end": await _ending(sandbox, process)}}


async def _ending(sandbox: Sandbox, process: AsyncProcess) -> Message:
    job = await job_summary(process)
    if job.status in (Status.SUCCEEDED, Status.FAILED) and job.exit_code is not None:
        said = f"exit status {job.exit_code}"
        error = {"error": said} if job.exit_code else {}
        return {"exitCode": job.exit_code, "exited": True, "status": said, **error}
    (await sandbox.session.info()).check()
    why = job.error or f"it ended {job.status}"
    if job.status in (Status.OUT_OF_MEMORY, Status.CANCELLED):
        return {"exitCode": 128 + signal.SIGKILL, "status": "signal: killed", "error": why}
    if job.status == Status.TIMED_OUT:
        raise Problem(504, f"the command timed out: {why}")
    raise GoldcageError(f"the command has no result: {why}")


async def _running(sandbox: Sandbox, wanted: Selector, *, or_ended: bool = False) -> AsyncProcess:
    for process in await sandbox.session.processes():
        if wanted.selects(process.pid, process.labels):
            return process
    if or_ended:
        gateway = sandbox.tenancy.gateway
        latest = await gateway.call(gateway.ledger.admin.page, session=sandbox.id, limit=RECENT)
        for job in latest.items:
            if job.op == Start.name and wanted.selects(job.pid, job.labels):
                return await sandbox.session.process(job.id)
    raise Problem(404, f"process {quote(wanted.tag) if wanted.tag else wanted.pid} not found")


@asynccontextmanager
async def _writing(sandbox: Sandbox, wanted: Selector) -> AsyncIterator[AsyncProcess]:
    gateway, process = sandbox.tenancy.gateway, await _running(sandbox, wanted)
    try:
        with gateway.streams.counted(gateway.visit.account):
            yield process
    finally:
        await process.detach()


_KEEPALIVE: Message = {"event": {"keepalive": {}}}
ROUTES = [
    connect.server_stream("/process.Process/Start", Starting, start, _KEEPALIVE),
    connect.server_stream("/process.Process/Connect", Selected, attach, _KEEPALIVE),
    connect.unary("/process.Process/List", Asked, list_processes),
    connect.unary("/process.Process/SendInput", Sending, send_input),
    connect.client_stream("/process.Process/StreamInput", Streaming, stream_input),
    connect.unary("/process.Process/CloseStdin", Selected, close_stdin),
    connect.unary("/process.Process/SendSignal", Signalling, send_signal),
    connect.unary("/process.Process/Update", Resizing, resize),
]
