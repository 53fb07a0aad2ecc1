"""The tools. Each is its arguments' model, whose docstring the model reads."""

import secrets
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Annotated, Any, ClassVar

from pydantic import BaseModel, ConfigDict, Field

from goldcage import AsyncSession
from goldcage.adapter_tools import run_step, within_ceiling
from goldcage_core.config.text_files import decode, encoding_of
from goldcage_core.contract.action import Action
from goldcage_core.contract.options import MIB
from goldcage_core.contract.result import Result
from goldcage_core.contract.status import Status
from goldcage_core.errors import GoldcageError, InvalidAction
from goldcage_servers.mcp import sizing, wording
from goldcage_servers.mcp.settings import McpSettings

MAX_READ = 8 * MIB

_Path = Annotated[
    str, Field(min_length=1, description="Absolute, or relative to the working directory.")
]
_Timeout = Annotated[
    float | None, Field(ge=0.001, description="Seconds, to stop it sooner than the limit.")
]


@dataclass(frozen=True)
class ToolCall:
    """What a tool needs to serve one call."""

    session: AsyncSession
    settings: McpSettings
    accepted: Callable[[str], Awaitable[None]]


@dataclass
class Reply:
    """What a tool tells the model: paragraphs of text, and images."""

    paragraphs: list[str]
    failed: bool = False
    images: list[tuple[str, bytes]] = field(default_factory=list)
    """Each with its media type."""
    stopped: bool = False
    """Whether the fleet ended the step, which the sandbox may not have outlived."""

    def show(self, what: str, image: bytes) -> None:
        kind = sizing.image_type(image)
        room = sizing.IMAGE_BYTES - sum(len(data) for _, data in self.images)
        if kind and len(image) <= room and len(self.images) < sizing.MAX_IMAGES:
            self.images.append((kind, image))
        else:
            self.paragraphs.append(
                f"{what} ({len(image):,} bytes) is not shown: a reply holds {sizing.MAX_IMAGES} "
                f"images and {sizing.IMAGE_BYTES:,} bytes of them. Make fewer, or smaller ones."
            )


class Tool(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)
    name: ClassVar[str]
    reads_only: ClassVar[bool] = False
    user: str | None = Field(default=None, description="Another user for this call, such as root.")
    cwd: str | None = Field(default=None, description="Another working directory for this call.")

    @property
    def _where(self) -> dict[str, Any]:
        """Some models send an empty string for an argument that they do not mean to give."""
        return {"user": self.user or None, "cwd": self.cwd or None}

    async def serve(self, call: ToolCall) -> Reply:
        raise NotImplementedError


class RunPython(Tool):
    """Run Python in your sandbox, as a notebook cell: variables and imports are kept for later
    calls. Gives what it printed, the value of its last expression, and any matplotlib figures.
    As another user it is a plain script, with none of the variables."""

    name = "run_python"
    code: str = Field(description="The Python to run.")
    timeout: _Timeout = None

    async def serve(self, call: ToolCall) -> Reply:
        return await _step(call, partial(Action.python, self.code, **self._where), self.timeout)


class RunShell(Tool):
    """Run a bash command in your sandbox. Each call starts a new shell in the working directory,
    with no input; files and background processes are kept. Gives its output, and its exit code
    unless 0."""

    name = "run_shell"
    command: str = Field(description="The command, or a whole script.")
    timeout: _Timeout = None

    async def serve(self, call: ToolCall) -> Reply:
        return await _step(call, partial(Action.shell, self.command, **self._where), self.timeout)


class ReadFile(Tool):
    """Read a text file in your sandbox, a page at a time, or look at a PNG, JPEG, GIF or WebP."""

    name = "read_file"
    reads_only = True
    path: _Path
    offset: int = Field(default=0, ge=0, description="Characters to skip.")

    async def serve(self, call: ToolCall) -> Reply:
        data = await call.session.read(self.path, limit=MAX_READ, **self._where)
        if sizing.image_type(data):
            reply = Reply([f"An image of {len(data):,} bytes."])
            reply.show("It", data)
            return reply
        text = decode(data, errors="replace")
        # A byte order is guessed only from zeros, which here mean a binary file.
        if "\0" in text[:1024] or encoding_of(data).endswith(("-le", "-be")):
            what = f"This is a binary file of {len(data):,} bytes. Examine it with run_python."
            return Reply([what], failed=True)
        if self.offset >= len(text):
            return Reply([f"[The file has {len(text):,} characters.]"])
        shown, end = sizing.page(text, self.offset, call.settings.reply_chars)
        reply = Reply([shown])
        if "\ufffd" in shown and text != decode(data, errors="ignore"):
            reply.paragraphs.append(wording.UNDECODED)
        if end < len(text):
            reply.paragraphs.append(
                f"[{len(text) - end:,} more characters. Call read_file with offset={end} for them.]"
            )
        return reply


class WriteFile(Tool):
    """Write a text file in your sandbox, replacing any that is there. Makes missing folders."""

    name = "write_file"
    path: _Path
    content: str = Field(description="The file's whole text.")

    async def serve(self, call: ToolCall) -> Reply:
        data = self.content.encode()
        await call.session.write(self.path, data, **self._where)
        return Reply([f"Wrote {len(data):,} bytes to {sizing.visible(self.path)}."])


class ListFiles(Tool):
    """List a folder in your sandbox, with each file's size."""

    name = "list_files"
    reads_only = True
    path: _Path = "."

    async def serve(self, call: ToolCall) -> Reply:
        lines = []
        for each in await call.session.list(self.path, **self._where):
            name = sizing.visible(each.name).replace("\n", "\\n").replace("\r", "\\r")
            about = f"{each.size:,} bytes" if each.kind == "file" else each.kind
            lines.append(f"{name}/" if each.kind == "directory" else f"{name} ({about})")
        text = "\n".join(lines) or "[The folder is empty.]"
        hint = "Use ls or find in run_shell to see some of them."
        return Reply([sizing.clip(text, call.settings.reply_chars, hint)])


TOOLS: dict[str, type[Tool]] = {
    tool.name: tool for tool in (RunPython, RunShell, ReadFile, WriteFile, ListFiles)
}


async def _step(call: ToolCall, make: Callable[..., Action], asked: float | None) -> Reply:
    limit = call.settings.timeout
    if asked and asked > limit:
        raise InvalidAction(f"the operator allows at most {limit:g} seconds", field="timeout")

    async def run(timeout: float) -> Reply:
        action = make(timeout=timeout)
        return await _told(call, action, await run_step(call.session, action, call.accepted))

    return await within_ceiling("timeout", asked or limit, run)


async def _told(call: ToolCall, action: Action, result: Result) -> Reply:
    streams = {"stdout": result.stdout_text, "stderr": result.stderr_text, "value": result.value}
    texts = {name: sizing.plain(text).removesuffix("\n") for name, text in streams.items() if text}
    reply = Reply(
        [],
        failed=result.status != Status.SUCCEEDED,
        stopped=result.status not in (Status.SUCCEEDED, Status.FAILED),
    )
    sizes = sizing.shares([len(text) for text in texts.values()], call.settings.reply_chars)
    for (name, text), size in zip(texts.items(), sizes, strict=True):
        if len(text) > size:
            text = sizing.clip(text, size, await _keep(call.session, name, text))
        reply.paragraphs.append(text if name == "stdout" else f"[{name}]\n{text}")
    reply.paragraphs += wording.omissions(result)
    for number, figure in enumerate(result.figures, 1):
        reply.show(f"Figure {number}", figure)
    notes = [*wording.refused_hosts(result), wording.ending(result, action.timeout, call.settings)]
    reply.paragraphs += [sizing.visible(note) for note in notes if note]
    if not reply.paragraphs:
        reply.paragraphs.append("It ran, and printed nothing.")
    return reply


async def _keep(session: AsyncSession, name: str, text: str) -> str:
    """Saves long output where the model can search it, as running it again may have effects."""
    path = f"/tmp/outputs/{secrets.token_hex(3)}.{name}"
    try:
        await session.write(path, text.encode())
    except GoldcageError:
        return "Print less, or send the output to a file."
    return f"They are in {path}: use read_file, or grep."
