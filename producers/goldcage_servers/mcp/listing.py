"""Describes the tools to a model, in as few words as it needs: it reads them on every turn."""

import inspect
from typing import Any

from mcp import types

from goldcage_servers.mcp.settings import McpSettings
from goldcage_servers.mcp.tools import Tool

_LAST = ("user", "cwd")
"""The arguments that matter least."""


def described(tool: type[Tool], settings: McpSettings, *, needs_handle: bool) -> types.Tool:
    schema = tool.model_json_schema()
    if settings.handles == "never":
        del schema["properties"]["sandbox"]
    names = sorted(schema["properties"], key=_LAST.__contains__)
    properties = {name: _argument(schema["properties"][name]) for name in names}
    required = schema.get("required", [])
    if "timeout" in properties:
        properties["timeout"]["maximum"] = settings.timeout
    if needs_handle and "sandbox" in properties and "sandbox" not in required:
        required = ["sandbox", *required]
    about = " ".join(inspect.cleandoc(tool.__doc__ or "").split())
    return types.Tool(
        name=tool.name,
        description=about.format(idle=settings.idle, lifetime=settings.lifetime),
        input_schema={
            "type": "object",
            "properties": properties,
            "required": required,
            "additionalProperties": False,
        },
        annotations=types.ToolAnnotations(
            read_only_hint=tool.reads_only, open_world_hint=settings.profile is not None
        ),
    )


def _argument(schema: dict[str, Any]) -> dict[str, Any]:
    """Leaves out null, as some models' APIs refuse a choice of types."""
    kind = schema.get("type") or schema["anyOf"][0]["type"]
    return {"type": kind} | {
        key: schema[key] for key in ("description", "default") if schema.get(key)
    }
