"""The MCP server itself, whatever carries it."""

import base64
import errno
import inspect
from collections.abc import Callable
from functools import partial
from importlib.metadata import version
from typing import Any

from mcp import types
from mcp.server import Server, ServerRequestContext
from mcp.shared.exceptions import MCPError
from pydantic import ValidationError

from goldcage import AsyncSession
from goldcage_core.errors import FileError, GoldcageError, SessionEnded, SessionNotFound
from goldcage_core.explain import explain, nearest, quote
from goldcage_servers.mcp import sizing, wording
from goldcage_servers.mcp.sandbox import Connection, Sandbox
from goldcage_servers.mcp.settings import McpSettings
from goldcage_servers.mcp.tools import MAX_READ, TOOLS, Reply, Tool, ToolCall

Context = ServerRequestContext[Any, Any]


def build(settings: McpSettings, connection_of: Callable[[Context], Connection]) -> Server[Any]:
    listing = [_described(tool, settings) for tool in TOOLS.values()]

    async def list_tools(_: Context, __: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=listing)

    async def call_tool(ctx: Context, params: types.CallToolRequestParams) -> types.CallToolResult:
        kind = TOOLS.get(params.name)
        if not kind:
            unknown = f"{quote(params.name)} is not a tool; {nearest(params.name, TOOLS)}"
            raise MCPError(types.INVALID_PARAMS, unknown)
        try:
            tool = kind.model_validate(params.arguments or {})
        except ValidationError as error:
            fault = ": ".join(explain(error, kind.model_fields))[:500]
            return _result(Reply([f"This call was refused, and did not run: {fault}"], failed=True))
        return _result(await _serve(tool, str(ctx.request_id), connection_of(ctx), settings))

    return Server(
        "goldcage",
        version=version("goldcage"),
        instructions=wording.instructions(settings),
        on_list_tools=list_tools,
        on_call_tool=call_tool,
    )


async def _serve(tool: Tool, call: str, connection: Connection, settings: McpSettings) -> Reply:
    sandbox, session = Sandbox(connection, settings), None
    try:
        try:
            session = await sandbox.session()
            reply = await tool.serve(ToolCall(session, settings, partial(connection.running, call)))
        except FileError as error:
            reply = Reply([_file_fault(error)], failed=True)
        except (SessionEnded, SessionNotFound) as error:
            why = sizing.visible(error.summary if isinstance(error, SessionEnded) else str(error))
            if not await sandbox.forget():
                return Reply([f"No sandbox could be opened ({why}). Tell your user."], failed=True)
            ended = f"Your sandbox has ended ({why}), so this call was not carried out."
            return Reply([f"{ended} {wording.SANDBOX_GONE}"], failed=True)
        if session and reply.stopped and await _has_ended(session):
            await sandbox.forget()
            reply.paragraphs.append(f"Your sandbox has ended too. {wording.SANDBOX_GONE}")
    except GoldcageError as error:
        said = wording.refusal(error, connection.detail(error), settings)
        reply = Reply([sizing.visible(said)], failed=True)
    # The reply that told of the loss may have been dropped, or have crossed with this call.
    if session and sandbox.replaced:
        reply.paragraphs.insert(0, wording.NEW_SANDBOX)
    return reply


async def _has_ended(session: AsyncSession) -> bool:
    try:
        return await session.state() != "open"
    except GoldcageError:
        return False  # The next call will find out.


def _file_fault(error: FileError) -> str:
    hints = {
        errno.EFBIG: f"read_file takes up to {MAX_READ >> 20} MiB; use head or grep in run_shell.",
        errno.E2BIG: "The folder holds too many entries to list; use ls or find in run_shell.",
        errno.EISDIR: "Use list_files to see what it holds.",
        errno.EROFS: "You can write in /work, /tmp and your home.",
        errno.EACCES: "You can write in /work, /tmp and your home, or try user=root.",
        errno.ENOSPC: "Delete some files first.",
    }
    hint = hints.get(error.errno or 0, "")
    return f"{quote(error.filename, 200)}: {error.strerror}. {hint}".rstrip()


def _described(tool: type[Tool], settings: McpSettings) -> types.Tool:
    fields = tool.model_json_schema()
    properties = {
        name: {key: value for key, value in each.items() if key != "title"}
        for name, each in fields["properties"].items()
    }
    # Some models' APIs refuse a choice of types. These two also come last, as they matter least.
    for name in Tool.model_fields:
        properties[name] = {"type": "string", "description": properties.pop(name)["description"]}
    if "timeout" in properties:
        about = properties["timeout"]["description"]
        properties["timeout"] = {
            "type": "number",
            "maximum": settings.timeout,
            "description": about,
        }
    return types.Tool(
        name=tool.name,
        description=" ".join(inspect.cleandoc(tool.__doc__ or "").split()),
        input_schema={
            "type": "object",
            "properties": properties,
            "required": fields.get("required", []),
            "additionalProperties": False,
        },
        annotations=types.ToolAnnotations(
            read_only_hint=tool.reads_only, open_world_hint=settings.profile is not None
        ),
    )


def _result(reply: Reply) -> types.CallToolResult:
    content: list[types.ContentBlock] = [types.TextContent(text="\n\n".join(reply.paragraphs))]
    for kind, data in reply.images:
        content.append(types.ImageContent(data=base64.b64encode(data).decode(), mime_type=kind))
    return types.CallToolResult(content=content, is_error=reply.failed)
