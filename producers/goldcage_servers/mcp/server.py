"""The MCP server itself, whatever carries it."""

import base64
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from typing import Any

import anyio
from mcp import types
from mcp.server import Server, ServerRequestContext
from mcp.shared.exceptions import MCPError
from mcp_types.version import HANDSHAKE_PROTOCOL_VERSIONS
from pydantic import ValidationError

from goldcage import AsyncClient, AsyncSession
from goldcage_core.errors import FileError, GoldcageError, SessionEnded, SessionNotFound
from goldcage_core.explain import explain, nearest, quote
from goldcage_servers.mcp import sizing, wording
from goldcage_servers.mcp.calls import ToolCall
from goldcage_servers.mcp.handles import Handles, Named
from goldcage_servers.mcp.listing import described
from goldcage_servers.mcp.progress import Progress
from goldcage_servers.mcp.replies import Refusal, Reply
from goldcage_servers.mcp.sandbox import Connection, Sandbox, has_sandbox
from goldcage_servers.mcp.settings import McpSettings
from goldcage_servers.mcp.tools import InSandbox, Tool, offered

Context = ServerRequestContext[Any, Any]

AFTER_OPENING = 5.0
"""Seconds that a call still has when the wait for its sandbox took all of its time."""


@dataclass(frozen=True)
class Caller:
    """What a transport knows of whoever sent a request."""

    cage: AsyncClient
    handles: Handles
    connection: Connection | None
    detail: Callable[[GoldcageError], str]
    """Gives as much of an error's message as this caller may see."""


def build(settings: McpSettings, caller_of: Callable[[Context], Caller]) -> Server[Any]:
    tools = offered(settings)
    listings = {
        needed: [described(tool, settings, needs_handle=needed) for tool in tools.values()]
        for needed in (False, True)
    }

    async def list_tools(ctx: Context, _: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=listings[_needs_handle(ctx, settings)])

    async def call_tool(ctx: Context, params: types.CallToolRequestParams) -> types.CallToolResult:
        kind = tools.get(params.name)
        if not kind:
            unknown = f"{quote(params.name)} is not a tool; {nearest(params.name, tools)}"
            raise MCPError(types.INVALID_PARAMS, unknown)
        try:
            tool = kind.model_validate(params.arguments or {})
        except ValidationError as error:
            fault = ": ".join(explain(error, kind.model_fields))[:500]
            return _result(Reply([f"This call was refused, and did not run: {fault}"], failed=True))
        asked = (ctx.meta or {}).get("progress_token") is not None
        progress = Progress()
        call = _Call(ctx, caller_of(ctx), settings, progress)
        with progress.reported(ctx.session.report_progress) if asked else nullcontext():
            return _result(await call.serve(tool))

    return Server(
        "goldcage",
        version=version("goldcage"),
        instructions=wording.instructions(settings),
        on_list_tools=list_tools,
        on_call_tool=call_tool,
    )


def _needs_handle(ctx: Context, settings: McpSettings) -> bool:
    """From 2026-07-28 on, one process may carry unrelated conversations.

    Nothing tells a program's second call from another conversation's first. So one sandbox for
    calls without a handle could share files, and a new one for each would silently lose them.
    """
    if settings.handles == "auto":
        return ctx.protocol_version not in HANDSHAKE_PROTOCOL_VERSIONS
    return settings.handles == "always"


class _Call:
    """Finds a call's sandbox, has its tool serve it, and puts whatever goes wrong into words."""

    def __init__(
        self, ctx: Context, caller: Caller, settings: McpSettings, progress: Progress
    ) -> None:
        self._caller, self._settings, self._progress = caller, settings, progress
        connection, id = caller.connection, str(ctx.request_id)
        self._accepted = partial(connection.running, id) if connection else None
        self._own = None if _needs_handle(ctx, settings) else connection
        """The connection, if its own sandbox may serve a call that gives no handle."""
        self._began = anyio.current_time()
        self._in_new_sandbox = False

    async def serve(self, tool: Tool) -> Reply:
        try:
            reply = await (self._within(tool) if isinstance(tool, InSandbox) else self._open())
        except Refusal as refusal:
            reply = Reply([str(refusal)], failed=True)
        except FileError as error:
            reply = Reply([wording.file_fault(error)], failed=True)
        except (SessionEnded, SessionNotFound) as error:
            reply = Reply([f"No sandbox could be opened ({_why(error)}). Tell your user."], True)
        except GoldcageError as error:
            said = wording.refusal(error, self._caller.detail(error), self._settings)
            reply = Reply([sizing.visible(said)], failed=True)
        # The reply that told of the loss may have been dropped, or have crossed with this call.
        if self._in_new_sandbox:
            reply.paragraphs.insert(0, wording.NEW_SANDBOX)
        return reply

    async def _open(self) -> Reply:
        # A program may have laid out files there, before it gave the tools to a model.
        said = [wording.NOT_THE_OWN] if self._own and await has_sandbox(self._own) else []
        handle = await self._caller.handles.open(self._settings)
        said.append(f"The sandbox is open. Give every call sandbox={handle}")
        return Reply(said, facts={"sandbox": handle})

    async def _within(self, tool: InSandbox) -> Reply:
        sandbox, settings = self._sandbox(tool.sandbox), self._settings
        try:
            session = await sandbox.session()
            self._in_new_sandbox = sandbox.replaced
            seconds = settings.answer_time(has_handle=bool(tool.sandbox))
            due = max(self._began + seconds, anyio.current_time() + min(AFTER_OPENING, seconds))
            reply = await tool.serve(
                ToolCall(self._caller.cage, session, settings, due, self._progress, self._accepted)
            )
        except (SessionEnded, SessionNotFound) as error:
            if not await sandbox.forget():
                raise
            self._in_new_sandbox = False
            ended = f"Your sandbox has ended ({_why(error)}), so this call was not carried out."
            return Reply([f"{ended} {sandbox.gone}"], failed=True)
        # A caller that knows nothing of handles knows nothing of jobs, and would go on as if done.
        reply.failed |= reply.overdue and not tool.sandbox
        if reply.stopped and await _has_ended(session):
            await sandbox.forget()
            reply.paragraphs.append(f"Your sandbox has ended too. {sandbox.gone}")
        return reply

    def _sandbox(self, handle: str | None) -> Named | Sandbox:
        if handle:
            return self._caller.handles.sandbox(handle)
        if not self._own:
            raise Refusal(wording.NEEDS_HANDLE)
        return Sandbox(self._own, self._settings)


def _why(error: SessionEnded | SessionNotFound) -> str:
    return sizing.visible(error.summary if isinstance(error, SessionEnded) else str(error))


async def _has_ended(session: AsyncSession) -> bool:
    try:
        return await session.state() != "open"
    except GoldcageError:
        return False  # The next call will find out.


def _result(reply: Reply) -> types.CallToolResult:
    content: list[types.ContentBlock] = [types.TextContent(text="\n\n".join(reply.paragraphs))]
    for kind, data in reply.images:
        content.append(types.ImageContent(data=base64.b64encode(data).decode(), mime_type=kind))
    # Not as structured content, which some clients show the model in place of the text.
    facts = {f"goldcage/{name}": value for name, value in (reply.facts or {}).items()}
    return types.CallToolResult(content=content, is_error=reply.failed, _meta=facts or None)
