"""The tools. Each is its arguments' model, whose docstring the model reads."""

from functools import partial
from typing import Annotated, Any, ClassVar

from pydantic import BaseModel, ConfigDict, Field, field_validator

from goldcage import AsyncJob, AsyncProcess
from goldcage_core.config.text_files import decode, encoding_of
from goldcage_core.contract.action import Action
from goldcage_core.contract.processes import MAX_TYPED_LINE
from goldcage_core.contract.status import Status
from goldcage_core.errors import ProcessEnded
from goldcage_servers.mcp import commands, sizing, wording
from goldcage_servers.mcp.calls import ToolCall
from goldcage_servers.mcp.output import CURSOR
from goldcage_servers.mcp.replies import Reply
from goldcage_servers.mcp.settings import McpSettings

SHELL = "mcp"
MAX_INPUT = 64 * 1024

_Path = Annotated[
    str,
    Field(min_length=1, description="Absolute, or from the starting folder, even after a cd."),
]
_Timeout = Annotated[
    float | None, Field(ge=0.001, description="Seconds, to stop it sooner than the limit.")
]


class Tool(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)
    name: ClassVar[str]
    reads_only: ClassVar[bool] = False


class OpenSandbox(Tool):
    """Open a new, empty Linux sandbox for this conversation, and get the handle that the other
    tools take. It ends after at most {idle:g} seconds unused, or {lifetime:g} in all."""

    name = "open_sandbox"


class InSandbox(Tool):
    """Some models send an empty string for an argument that they do not mean to give."""

    sandbox: str | None = Field(default=None, description="The handle from open_sandbox.")

    async def serve(self, call: ToolCall) -> Reply:
        raise NotImplementedError


class CloseSandbox(InSandbox):
    """Destroy a sandbox, with its files, when your work in it is done."""

    name = "close_sandbox"
    sandbox: str = Field(min_length=1, description="Its handle.")

    async def serve(self, call: ToolCall) -> Reply:
        await call.session.close()
        return Reply(["The sandbox is closed."])


class _InFolder(InSandbox):
    user: str | None = Field(default=None, description="Another user for this call, such as root.")
    cwd: str | None = Field(default=None, description="Another working directory for this call.")

    @property
    def _where(self) -> dict[str, Any]:
        return {name: value for name in ("user", "cwd") if (value := getattr(self, name))}


class RunPython(_InFolder):
    """Run Python in your sandbox, as a notebook cell: variables and imports are kept for later
    calls. Gives what it printed, the value of its last expression, and any figures or images.
    As another user it is a plain script, with none of the variables."""

    name = "run_python"
    code: str = Field(description="The Python to run.")
    timeout: _Timeout = None

    async def serve(self, call: ToolCall) -> Reply:
        make = partial(Action.python, self.code, **self._where)
        return await commands.run_step(call, make, self.timeout)


class RunShell(_InFolder):
    """Run a bash command in your sandbox. The shell keeps its folder, variables, functions and
    options such as `set -e` for later commands; `user` or `cwd` gives a fresh one. Gives its
    output, and its exit code unless 0."""

    name = "run_shell"
    command: str = Field(description="The command, or a whole script.")
    background: bool = Field(
        default=False,
        description="For servers, long work and programs that need input. Gives a job at once.",
    )
    timeout: _Timeout = None

    async def serve(self, call: ToolCall) -> Reply:
        make = partial(Action.shell, self.command, **self._where or {"shell_name": SHELL})
        run = commands.start if self.background else commands.run_step
        return await run(call, make, self.timeout)


class CheckJob(InSandbox):
    """Wait for a command that is still running and read more of its output, after typing into it
    or stopping it if you ask. Without `job`, lists the unfinished ones."""

    name = "check_job"
    job: str | None = None
    cursor: str | None = Field(
        default=None, pattern=CURSOR, description="From its last reply, to get only new output."
    )
    wait: float | None = Field(default=None, ge=0, description="Seconds to wait for its end.")
    input: str | None = Field(
        default=None,
        max_length=MAX_INPUT,
        description=r"To type in the background. \n is Enter, \u0003 Ctrl-C, \u0004 Ctrl-D.",
    )
    stop: bool = False

    @field_validator("input")
    @classmethod
    def _fits_a_terminal(cls, text: str | None) -> str | None:
        if any(len(line) > MAX_TYPED_LINE for line in (text or "").encode().splitlines()):
            raise ValueError(f"has a line of over {MAX_TYPED_LINE:,} bytes; put it in a file")
        return text

    async def serve(self, call: ToolCall) -> Reply:
        async with call.in_time():
            if not self.job:
                return await self._listing(call)
            job = await commands.find(call, self.job.strip())
            typed = not self.input or await _type(job, self.input)
            if self.stop:
                await job.cancel()
        wait = self.wait
        if wait is None and isinstance(job, AsyncProcess) and not self.stop:
            wait = commands.GLANCE
        reply = await commands.check(call, job, self.cursor or "", wait)
        reply.failed = not typed or (reply.failed and not self.stop)
        if not typed:
            reply.paragraphs.insert(0, wording.NO_INPUT)
        return reply

    async def _listing(self, call: ToolCall) -> Reply:
        if self.input or self.stop:
            return Reply(["Nothing was done: `input` and `stop` need a `job`."], failed=True)
        lines = [
            f"job={job.id}: {job.kind}, "
            + (
                "in the background"
                if job.op
                else "running"
                if job.status == Status.RUNNING
                else "waiting"
            )
            + (f", pid {job.pid}" if job.pid else "")
            for job in await commands.unfinished(call)
        ]
        return Reply(["\n".join(lines) or "No command is unfinished."])


async def _type(job: AsyncJob, text: str) -> bool:
    if not isinstance(job, AsyncProcess):
        return False
    try:
        await job.write(text.encode())
    except ProcessEnded:
        return False
    finally:
        await job.detach()
    return True


class ReadFile(_InFolder):
    """Read a text file in your sandbox, a page at a time, or look at a PNG, JPEG, GIF or WebP."""

    name = "read_file"
    reads_only = True
    path: _Path
    offset: int = Field(default=0, ge=0, description="Characters to skip.")

    async def serve(self, call: ToolCall) -> Reply:
        async with call.in_time():
            data = await call.session.read(self.path, limit=sizing.MAX_READ, **self._where)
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


class WriteFile(_InFolder):
    """Write a text file in your sandbox, replacing any that is there. Makes missing folders."""

    name = "write_file"
    path: _Path
    content: str = Field(description="The file's whole text.")

    async def serve(self, call: ToolCall) -> Reply:
        data = self.content.encode()
        async with call.in_time():
            await call.session.write(self.path, data, **self._where)
        return Reply([f"Wrote {len(data):,} bytes to {sizing.visible(self.path)}."])


class ListFiles(_InFolder):
    """List a folder in your sandbox, with each file's size."""

    name = "list_files"
    reads_only = True
    path: _Path = "."

    async def serve(self, call: ToolCall) -> Reply:
        async with call.in_time():
            entries = await call.session.list(self.path, **self._where)
        lines = []
        for each in entries:
            name = sizing.visible(each.name).replace("\n", "\\n").replace("\r", "\\r")
            about = f"{each.size:,} bytes" if each.kind == "file" else each.kind
            lines.append(f"{name}/" if each.kind == "directory" else f"{name} ({about})")
        text = "\n".join(lines) or "[The folder is empty.]"
        hint = "Use ls or find in run_shell to see some of them."
        return Reply([sizing.clip(text, call.settings.reply_chars, hint)])


def offered(settings: McpSettings) -> dict[str, type[Tool]]:
    tools: list[type[Tool]] = [RunPython, RunShell, CheckJob, ReadFile, WriteFile, ListFiles]
    if settings.handles != "never":
        tools = [OpenSandbox, *tools, CloseSandbox]
    return {tool.name: tool for tool in tools}
