"""Gives deepagents a session, on which it builds its shell and file tools."""

import asyncio
import errno
from contextlib import suppress

import anyio
from deepagents.backends.protocol import (
    ExecuteResponse,
    FileDownloadResponse,
    FileUploadResponse,
    GrepResult,
    LsResult,
    WriteResult,
)
from deepagents.backends.sandbox import BaseSandbox
from tenacity import Retrying

from goldcage import Action, FileError, InvalidAction, Session
from goldcage.adapter_tools import WHILE_FULL, in_passing
from goldcage.deepagents.command import Command
from goldcage.deepagents.searches import whole

_FILE_ERRORS: dict[int | None, str] = {
    errno.ENOENT: "file_not_found",
    errno.EACCES: "permission_denied",
    errno.EPERM: "permission_denied",
    errno.EROFS: "permission_denied",
    errno.EISDIR: "is_directory",
    errno.ENOTDIR: "invalid_path",
    errno.ENAMETOOLONG: "invalid_path",
    errno.ELOOP: "invalid_path",
}
_ARTIFACTS = ("/large_tool_results/", "/conversation_history/", "/blobs/")
"""Where deepagents moves what it takes out of the model's context."""


class GoldcageSandbox(BaseSandbox):
    """A backend on a session, which stays its caller's to close.

    `timeout` is for a command that gives none. What the model can mend is in a response, and a
    fault of the fleet's is raised.
    """

    def __init__(self, session: Session, *, timeout: float = 120) -> None:
        if not isinstance(session, Session):
            raise TypeError("give a Session of Client's, which also serves an agent under asyncio")
        self.session, self._timeout = session, timeout
        self._has_artifact_folders = False
        self.was_cut = False
        """Whether any command's output was."""

    ls, als = whole(BaseSandbox.ls, LsResult), whole(BaseSandbox.als, LsResult)
    grep, agrep = whole(BaseSandbox.grep, GrepResult), whole(BaseSandbox.agrep, GrepResult)

    @property
    def id(self) -> str:
        return self.session.id

    def execute(self, command: str, *, timeout: int | None = None) -> ExecuteResponse:
        """Runs a command in bash, beside any others. A `timeout` of 0 means the longest."""
        return self._run(self._command(command, timeout))

    async def aexecute(self, command: str, *, timeout: int | None = None) -> ExecuteResponse:
        """Takes a thread of its own, as commands that filled a pool would hold up the others."""
        running = self._command(command, timeout)
        try:
            return await anyio.to_thread.run_sync(
                self._run, running, abandon_on_cancel=True, limiter=anyio.CapacityLimiter(1)
            )
        except asyncio.CancelledError:
            await in_passing(asyncio.to_thread(running.abandon))
            raise

    def write(self, file_path: str, content: str) -> WriteResult:
        self._make_way_for(file_path)
        return super().write(file_path, content)

    async def awrite(self, file_path: str, content: str) -> WriteResult:
        if file_path.startswith(_ARTIFACTS):
            await asyncio.to_thread(self._make_way_for, file_path)
        return await super().awrite(file_path, content)

    def upload_files(self, files: list[tuple[str, bytes]]) -> list[FileUploadResponse]:
        return [self._upload(path, content) for path, content in files]

    def download_files(self, paths: list[str]) -> list[FileDownloadResponse]:
        return [self._download(path) for path in paths]

    def _command(self, script: str, timeout: int | None) -> Command:
        return Command(self.session, script, self._timeout if timeout is None else timeout)

    def _run(self, command: Command) -> ExecuteResponse:
        response = command.run()
        self.was_cut |= response.truncated
        return response

    def _make_way_for(self, path: str) -> None:
        """Only root can make a folder at the top. If root is refused, the write says why not."""
        if path.startswith(_ARTIFACTS) and not self._has_artifact_folders:
            making = Action.command(["mkdir", "-p", "-m", "1777", *_ARTIFACTS], user="root")
            with suppress(InvalidAction):
                Retrying(**WHILE_FULL)(self.session.run, making)
            self._has_artifact_folders = True

    def _upload(self, path: str, content: bytes) -> FileUploadResponse:
        self._make_way_for(path)
        try:
            Retrying(**WHILE_FULL)(self.session.write, _absolute(path), content)
        except (FileError, InvalidAction) as error:
            return FileUploadResponse(path, error=_in_its_words(error))
        return FileUploadResponse(path)

    def _download(self, path: str) -> FileDownloadResponse:
        try:
            content = Retrying(**WHILE_FULL)(self.session.read, _absolute(path))
        except (FileError, InvalidAction) as error:
            return FileDownloadResponse(path, error=_in_its_words(error))
        return FileDownloadResponse(path, content)


def _absolute(path: str) -> str:
    if not path.startswith("/"):
        raise InvalidAction("must be absolute", field="path")
    return path


def _in_its_words(error: FileError | InvalidAction) -> str:
    if isinstance(error, FileError):
        return _FILE_ERRORS.get(error.errno, str(error))
    return "invalid_path" if error.field == "path" else str(error)
