"""Watches on a sandbox's folders, whose events are streamed, or else fetched by polling."""

import asyncio
import posixpath
from collections.abc import AsyncGenerator, Iterable
from contextlib import aclosing, suppress
from typing import Literal

from goldcage import AsyncProcess, AsyncWatcher, FileError, FileEvent, GoldcageError, Status
from goldcage_core.contract.file_events import EventDecoder
from goldcage_core.explain import quote
from goldcage_core.ledger.records import Stored
from goldcage_servers.e2b.requests import Asked
from goldcage_servers.e2b.sandbox import connect
from goldcage_servers.e2b.sandbox.connect import Message
from goldcage_servers.e2b.sandbox.files import At, entry_at
from goldcage_servers.e2b.sandboxes import WATCH, Sandbox
from goldcage_servers.e2b.tenancy import behind
from goldcage_servers.gateway.problems import Problem

ON_ITS_WAY = 0.25
"""Seconds that a poll gives a change that was just made, before it says that there is none."""


class Watching(At):
    recursive: bool = False
    include_entry: bool = False
    allow_network_mounts: bool = False
    """A sandbox has none, so this changes nothing."""


class Named(Asked):
    watcher_id: str


class Polled(Stored):
    """A watch that is polled, and the bytes of its job's output that have been given out."""

    version: Literal[1] = 1
    path: str
    include_entry: bool
    offset: int = 0


async def watch(sandbox: Sandbox, asked: Watching) -> AsyncGenerator[Message, None]:
    watcher = await _begin(sandbox, asked)
    try:
        yield {"start": {}}
        async for event in watcher:
            for each in await _views(sandbox, watcher.path, [event], asked.include_entry):
                yield {"filesystem": each}
    finally:
        behind(watcher.close())


async def create(sandbox: Sandbox, asked: Watching) -> Message:
    watcher = await _begin(sandbox, asked)
    try:
        await _keep(
            sandbox, watcher.id, Polled(path=watcher.path, include_entry=asked.include_entry)
        )
    except BaseException:
        behind(watcher.close())
        raise
    return {"watcherId": watcher.id}


async def poll(sandbox: Sandbox, asked: Named) -> Message:
    polled = await _find(sandbox, asked.watcher_id)
    process = await sandbox.session.process(asked.watcher_id)
    events, offset = await _read(process, polled.offset)
    if not events:
        await asyncio.sleep(ON_ITS_WAY)
        events, offset = await _read(process, offset)
    if not events and (await process.state()) not in (
        Status.QUEUED,
        Status.RUNNING,
        Status.SUCCEEDED,
    ):
        raise GoldcageError("the watch has stopped; watch the folder again")
    await _keep(sandbox, process.id, polled.model_copy(update={"offset": offset}))
    return {"events": await _views(sandbox, polled.path, events, polled.include_entry)}


async def remove(sandbox: Sandbox, asked: Named) -> Message:
    gateway = sandbox.tenancy.gateway
    await _find(sandbox, asked.watcher_id)
    await sandbox.tenancy.cage.job(asked.watcher_id).cancel()
    await gateway.call(gateway.annotations.remove, sandbox.id, WATCH + asked.watcher_id)
    return {}


async def _begin(sandbox: Sandbox, asked: Watching) -> AsyncWatcher:
    path = sandbox.path(asked.path, connect.user_of(sandbox))
    if (await sandbox.session.stat(path, follow=True)).kind != "directory":
        raise Problem(400, f"{quote(path)} is not a folder")
    return await sandbox.session.watch(path, asked.recursive)


async def _read(process: AsyncProcess, offset: int) -> tuple[list[FileEvent], int]:
    """Gives the events after `offset`, and the offset at which the last whole line ends."""
    decoder, events, unfinished = EventDecoder(), [], 0
    decoder.ready = offset > 0
    async with aclosing(process.logs(since=(offset, 0))) as chunks:
        async for chunk in chunks:
            if chunk.stream == "stdout":
                events += decoder.feed(chunk.data, after_gap=bool(chunk.dropped))
                offset += chunk.dropped + len(chunk.data)
                _, newline, rest = chunk.data.rpartition(b"\n")
                unfinished = len(rest) + (0 if newline else unfinished)
    return events, offset - unfinished


async def _views(
    sandbox: Sandbox, folder: str, events: Iterable[FileEvent], include_entry: bool
) -> list[Message]:
    views: list[Message] = []
    for event in events:
        if event.kind == "overflow":  # The protocol cannot say so, and none may go missing unseen.
            raise GoldcageError("events were missed, as they came too fast; list the folder again")
        if event.old_path:
            views.append({"name": event.old_path, "type": "EVENT_TYPE_RENAME"})
        kind = "create" if event.kind == "rename" else event.kind
        views.append({"name": event.path, "type": f"EVENT_TYPE_{kind.upper()}"})
        if include_entry and kind != "remove":
            with suppress(FileError):
                views[-1]["entry"] = await entry_at(sandbox, posixpath.join(folder, event.path))
    return views


async def _find(sandbox: Sandbox, watcher_id: str) -> Polled:
    gateway = sandbox.tenancy.gateway
    if noted := await gateway.call(gateway.annotations.get, sandbox.id, WATCH + watcher_id):
        return Polled.model_validate_json(noted)
    raise Problem(404, f"watcher {quote(watcher_id)} not found")


async def _keep(sandbox: Sandbox, watcher_id: str, polled: Polled) -> None:
    gateway, noted = sandbox.tenancy.gateway, {WATCH + watcher_id: polled.model_dump_json()}
    await gateway.call(gateway.annotations.put, sandbox.id, noted)


ROUTES = [
    connect.server_stream("/filesystem.Filesystem/WatchDir", Watching, watch, {"keepalive": {}}),
    connect.unary("/filesystem.Filesystem/CreateWatcher", Watching, create),
    connect.unary("/filesystem.Filesystem/GetWatcherEvents", Named, poll),
    connect.unary("/filesystem.Filesystem/RemoveWatcher", Named, remove),
]
