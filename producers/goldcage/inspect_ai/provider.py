"""`sandbox="goldcage"`: each sample gets a session."""

import asyncio
import errno
import logging
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any, Literal, TypeVar, overload

import anyio
from inspect_ai.util import (
    ExecResult,
    OutputLimitExceededError,
    SandboxEnvironment,
    SandboxEnvironmentConfigType,
    SandboxEnvironmentLimits,
    SandboxUserUnsupportedError,
    sandboxenv,
)

from goldcage import AsyncClient, AsyncSession
from goldcage.adapter_tools import (
    SandboxLost,
    in_passing,
    open_session,
    run_process,
    when_there_is_room,
)
from goldcage.inspect_ai import clients, images
from goldcage.inspect_ai.blame import loss
from goldcage.inspect_ai.commands import action_for, exec_result, too_long
from goldcage.inspect_ai.config import DOCKERFILE, FILE, IDLE, LIFETIME, Config
from goldcage_core.config.discovery import find_gateway
from goldcage_core.config.settings import Settings
from goldcage_core.contract.options import MAX_FILE_BYTES
from goldcage_core.contract.processes import MAX_RUNNING
from goldcage_core.contract.status import Status
from goldcage_core.errors import FileError, GoldcageError, InvalidAction, SessionEnded
from goldcage_core.ledger import Ledger

T = TypeVar("T")
Given = SandboxEnvironmentConfigType | None

logger = logging.getLogger(__name__)

KEPT_FOR_POLLS = 8
"""Of a session's processes, for Inspect's own commands, which the others may be waiting on."""
_USUAL_USER = {"1000": "sandbox", "1000:1000": "sandbox"}
"""Where the policy forbids root, the usual user is allowed only by its name."""


@sandboxenv(name="goldcage")
class GoldcageSandbox(SandboxEnvironment):
    """One sample's sandbox, which is a session."""

    def __init__(self, session: AsyncSession, config: Config) -> None:
        super().__init__()
        self.session, self._config = session, config
        self._room = anyio.Semaphore(MAX_RUNNING - KEPT_FOR_POLLS)

    @classmethod
    def config_files(cls) -> list[str]:
        return [DOCKERFILE, FILE]

    @classmethod
    def is_docker_compatible(cls) -> bool:
        """Has Inspect pass on a Dockerfile that was declared for Docker, and not drop it."""
        return True

    @classmethod
    def config_deserialize(cls, config: dict[str, Any]) -> Config:
        return Config.of(config)

    @classmethod
    async def task_init(cls, task_name: str, config: Given) -> None:
        """Checks the set-up, and builds the Dockerfile.

        A wrong configuration or a missing fleet fails the task once, not every sample.
        """
        chosen = Config.of(config)
        clients.shared(chosen.tenant)
        if chosen.dockerfile:
            await images.options_for(chosen)

    @classmethod
    async def sample_init(
        cls, task_name: str, config: Given, metadata: dict[str, str]
    ) -> dict[str, SandboxEnvironment]:
        """Opens a session. The fleet's queue is all the limit on concurrency that it needs."""
        chosen = Config.of(config)
        labels = {"via": "inspect", "task": task_name, "sample": metadata.get("__sample_id__", "")}
        labels = {name: str(text).replace("\0", "")[:256] for name, text in labels.items()}
        cage = clients.shared(chosen.tenant)
        given = await images.options_for(chosen) | chosen.session() | {"labels": labels}
        session = await when_there_is_room(
            partial(open_session, cage, given, idle=IDLE, lifetime=LIFETIME)
        )
        clients.this_run().sessions[session.id] = session
        return {"default": cls(session, chosen.model_copy(update={"user": given.get("user")}))}

    @classmethod
    async def sample_cleanup(
        cls,
        task_name: str,
        config: Given,
        environments: dict[str, SandboxEnvironment],
        interrupted: bool,
    ) -> None:
        for environment in environments.values():
            await _close(environment.as_type(cls).session)

    @classmethod
    async def task_cleanup(cls, task_name: str, config: Given, cleanup: bool) -> None:
        """Closes what is left. Inspect calls this once all of a run's tasks have ended."""
        run = clients.this_run()
        if cleanup:
            await in_passing(asyncio.gather(*map(_close, list(run.sessions.values()))))
            for session_id in run.sessions:
                logger.warning("Session %s is left to expire: the fleet is away", session_id)
        else:
            for session in run.sessions.values():
                print(f"Session kept. To end it: inspect sandbox cleanup goldcage {session.id}")
        await in_passing(images.delete_built())
        await clients.release()

    @classmethod
    async def cli_cleanup(cls, id: str | None) -> None:
        if not id:
            print("Name the session to end. `goldcage sessions list` shows them.")
            return
        if find_gateway(settings := Settings.load()):
            async with AsyncClient() as cage:
                await (await cage.attach(id)).close()
        else:
            with Ledger(settings) as ledger:  # Whichever tenant's it is.
                ledger.sessions.close(id)

    async def exec(
        self,
        cmd: list[str],
        input: str | bytes | None = None,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        user: str | None = None,
        timeout: int | None = None,
        timeout_retry: bool = True,
        concurrency: bool = True,
    ) -> ExecResult[str]:
        """Runs a command as a process, beside any others.

        Never repeats a command that timed out, as that would repeat its effects.
        """
        if refused := too_long(cmd):
            return refused
        making = partial(action_for, cmd, input, cwd, env or {}, self._named(user))
        seconds = self._config.timeout if timeout is None else timeout
        size = min(SandboxEnvironmentLimits.MAX_EXEC_OUTPUT_SIZE, MAX_FILE_BYTES)
        async with self._room if concurrency else nullcontext():
            with _in_inspects_words():
                result = await run_process(self.session, making, timeout=seconds, max_output=size)
        if user and result.status == Status.DENIED:  # As Docker answers for an unknown user.
            return ExecResult(False, 126, "", f"{result.error}\n")
        return exec_result(result, cmd[0])

    async def write_file(
        self, file: str, contents: str | bytes, *, user: str | None = None
    ) -> None:
        data = contents.encode() if isinstance(contents, str) else contents
        await _call(partial(self.session.write, file, data, user=self._named(user)))

    @overload
    async def read_file(
        self, file: str, text: Literal[True] = True, *, user: str | None = None
    ) -> str: ...

    @overload
    async def read_file(
        self, file: str, text: Literal[False], *, user: str | None = None
    ) -> bytes: ...

    async def read_file(
        self, file: str, text: bool = True, *, user: str | None = None
    ) -> str | bytes:
        limit = SandboxEnvironmentLimits.MAX_READ_FILE_SIZE
        try:
            data = await _call(
                partial(self.session.read, file, limit=limit, user=self._named(user))
            )
        except FileError as error:
            if error.errno != errno.EFBIG:
                raise
            exceeded = SandboxEnvironmentLimits.MAX_READ_FILE_SIZE_STR
            raise OutputLimitExceededError(exceeded, None) from None
        return data.decode() if text else data

    def _named(self, user: str | None) -> str | None:
        """On a tenant's image, 1000 may be an account of its own."""
        return _USUAL_USER.get(user, user) if user and not self._config.user else user or None


async def _call(work: Callable[[], Awaitable[T]]) -> T:
    with _in_inspects_words():
        return await when_there_is_room(work)


@contextmanager
def _in_inspects_words() -> Iterator[None]:
    try:
        yield
    except SandboxLost as error:
        raise loss(str(error)) from error
    except SessionEnded as error:
        raise loss(error.summary) from error
    except InvalidAction as error:
        if error.field == "user":
            raise SandboxUserUnsupportedError(str(error)) from error
        # As by the policy. Inspect tells the model, and goes on.
        raise PermissionError(errno.EACCES, str(error)) from error


async def _close(session: AsyncSession) -> None:
    async def close() -> None:
        try:
            await session.close()
        except GoldcageError as error:  # The sample's score must not be lost for this.
            logger.warning("Session %s is left to expire: %s", session.id, error)
        run.sessions.pop(session.id, None)

    run = clients.this_run()
    await in_passing(close())
