"""Gives each of Harbor's environments a session."""

import logging
from collections.abc import Awaitable, Callable, Hashable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from harbor.environments import definition
from harbor.environments.base import BaseEnvironment, ExecResult
from harbor.environments.capabilities import (
    EnvironmentCapabilities,
    EnvironmentResourceCapabilities,
)

from goldcage import (
    Action,
    AsyncClient,
    AsyncProcess,
    AsyncSession,
    Client,
    GoldcageError,
    ImageInfo,
    ImageNotFound,
    JobNotFound,
    Status,
)
from goldcage.adapter_tools import (
    Limits,
    SandboxLost,
    as_from_a_shell,
    open_session,
    run_process,
    when_there_is_room,
    within_ceilings,
)
from goldcage.harbor.blame import check_unspoiled, noting_faults
from goldcage.harbor.entrypoint import entrypoint
from goldcage.harbor.images import Origin, image_for
from goldcage.harbor.options import Options
from goldcage_core.contract.options import DAY, MIB

T = TypeVar("T")

logger = logging.getLogger(__name__)

IDLE, LIFETIME = 3600, DAY
SIZE = {"memory_mb": 2048, "disk_mb": 8192}
"""A build's default. A task that gives none gets it too, as under Docker it would have no limit."""
MAX_OUTPUT = 16 * MIB


class GoldcageEnvironment(BaseEnvironment):
    """One trial's sandbox, or its verifier's."""

    options_model = Options
    options: Options

    _cage: AsyncClient | None = None
    _session: AsyncSession | None = None
    _entrypoint: AsyncProcess | None = None

    @staticmethod
    def type() -> str:
        return "goldcage"

    @property
    def capabilities(self) -> EnvironmentCapabilities:
        """Harbor refuses what is left out. Only the operator lists hosts, so allowlists are."""
        return EnvironmentCapabilities(disable_internet=True)

    @classmethod
    def resource_capabilities(cls) -> EnvironmentResourceCapabilities:
        return EnvironmentResourceCapabilities(
            cpu_limit=True, memory_limit=True, fractional_cpus=True
        )

    @classmethod
    def preflight(cls, kwargs: dict[str, Any] | None = None) -> None:
        """Has a wrong option or a missing fleet fail the run once, and not every trial."""
        super().preflight(kwargs)
        options = Options.model_validate(kwargs or {})
        try:
            with Client(tenant=options.tenant) as cage, suppress(ImageNotFound):
                cage.image("harbor")
        except GoldcageError as error:
            raise SystemExit(f"Goldcage: {error}") from None
        if not options.profile:
            logger.warning("No task will have a network; for one, give --ek profile=NAME")

    @property
    def session(self) -> AsyncSession:
        if not self._session:
            raise RuntimeError("the environment is not running; start it first")
        return self._session

    def _validate_definition(self) -> None:
        definition.require_agent_environment_definition(
            self.environment_dir, docker_image=self.task_env_config.docker_image
        )
        if self._host_mounts:
            raise ValueError("goldcage does not support mounts; put the files in the task's image")

    async def start(self, force_build: bool) -> None:
        # Harbor would end the whole run for an error from the constructor.
        if (self.environment_dir / definition.COMPOSE_FILE_NAME).exists():
            raise ValueError(
                f"goldcage does not support Docker Compose ({definition.COMPOSE_FILE_NAME}), as a "
                "trial has one sandbox; start the task's services from its Dockerfile's ENTRYPOINT"
            )
        command = entrypoint(self.environment_dir / definition.DOCKERFILE_NAME)
        with noting_faults(self._trial):
            cage = self._cage = self._cage or AsyncClient(tenant=self.options.tenant)
            image = await self._image(cage, force_build)
            self._session = await when_there_is_room(
                partial(within_ceilings, self._unasked(), partial(self._open, cage, image))
            )
        self.logger.debug("Goldcage's session is %s, on the image %s", self.session.id, image.name)
        made = await self.ensure_dirs(self._mount_targets(writable_only=True))
        if made and made.return_code:
            raise RuntimeError(f"cannot make Harbor's folders in the sandbox: {made.stderr}")
        await self._upload_environment_dir_after_start()
        if command:
            action = Action.command(command, cwd=image.workdir or "/", stdin=b"")
            self._entrypoint = await self._call(partial(self.session.start, action))

    async def stop(self, delete: bool) -> None:
        """Closes the session, or without `delete` leaves it to expire. The image is for others."""
        cage, session, self._cage, self._session = self._cage, self._session, None, None
        try:
            if session and delete:
                await self._tell_of_entrypoint()
                await session.close()
            elif session:
                self.logger.warning(
                    "Session kept. To end it: goldcage sessions close %s", session.id
                )
        except GoldcageError as error:  # The trial's reward must not be lost for this.
            self.logger.warning("The trial's session is left to expire: %s", error)
        finally:
            if cage:
                await cage.close()

    async def exec(
        self,
        command: str,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        timeout_sec: int | None = None,
        user: str | int | None = None,
    ) -> ExecResult:
        """Runs a command in bash, beside any others. A timeout raises, as under Docker."""
        check_unspoiled(self._trial)
        user = self._resolve_user(user)
        options: dict[str, Any] = {"cwd": cwd or None, "env": self._merge_env(env), "user": user}
        given = {name: value for name, value in options.items() if value is not None}
        wanted = allowed = min(timeout_sec or DAY, DAY)

        def making(timeout: int, **limits: Any) -> Action:
            nonlocal allowed
            allowed = timeout
            return Action.shell(command or ":", stdin=b"", timeout=timeout, **limits, **given)

        with noting_faults(self._trial):
            result = await run_process(self.session, making, timeout=wanted, max_output=MAX_OUTPUT)
        if result.status == Status.DENIED:  # Harbor's oracle and verifier would drop the reason.
            self.logger.warning("Goldcage refused a command: %r", result.error)
        code, stdout, stderr = as_from_a_shell(result)
        if tell := self._output_callback():
            if stdout:
                await tell(stdout, "stdout")
            if stderr:
                await tell(stderr, "stderr")
        with noting_faults(self._trial):
            if await self._entrypoint_state() == Status.TIMED_OUT:
                raise _cut_short("the task's ENTRYPOINT")
            if result.status == Status.TIMED_OUT and allowed < wanted:
                raise _cut_short("a command")
        if result.status == Status.TIMED_OUT:
            raise RuntimeError(f"Command timed out after {wanted} seconds")
        return ExecResult(stdout=stdout, stderr=stderr, return_code=code)

    async def upload_file(self, source_path: Path | str, target_path: str) -> None:
        """Copies as root, like the other three, since Harbor's folders are root's."""
        local = Path(source_path).resolve()
        await self._call(partial(self.session.upload, local, target_path, user="root"))

    async def upload_dir(self, source_dir: Path | str, target_dir: str) -> None:
        await self.upload_file(source_dir, target_dir)

    async def download_file(self, source_path: str, target_path: Path | str) -> None:
        download = partial(self.session.download, source_path, Path(target_path), user="root")
        for path, why in (await self._call(download)).items():
            self.logger.warning("%r was left out of %s: %s", path, source_path, why)

    async def download_dir(self, source_dir: str, target_dir: Path | str) -> None:
        await self.download_file(source_dir, target_dir)

    @property
    def _trial(self) -> Hashable:
        trial: Hashable = self.context_id or self
        return trial

    async def _call(self, work: Callable[[], Awaitable[T]]) -> T:
        with noting_faults(self._trial):
            return await when_there_is_room(work)

    def _asked(self) -> dict[str, Any]:
        """The limits that the task gives, which are honoured or refused."""
        limits = {
            "cpus": self._effective_cpus,
            "memory_mb": self._effective_memory_mb,
            "disk_mb": self._effective_storage_mb,
        }
        return {name: limit for name, limit in limits.items() if limit is not None}

    def _unasked(self) -> Limits:
        return {name: limit for name, limit in SIZE.items() if name not in self._asked()}

    def _labels(self) -> dict[str, str]:
        return {
            "via": "harbor",
            "task": self.environment_name[:256],
            "trial": self.session_id[:256],
        }

    async def _image(self, cage: AsyncClient, force: bool) -> ImageInfo:
        folder, source = self.environment_dir, self.task_env_config.docker_image
        if not definition.should_use_prebuilt_docker_image(
            folder, docker_image=source, force_build=force
        ):
            source = None
        profile = self.options.build_profile or self.options.profile
        larger = {name: n for name, n in self._asked().items() if n > SIZE.get(name, 2)}
        return await image_for(
            cage,
            Origin(folder, source, profile, self.options.tenant),
            {"risk": self.options.risk, "labels": self._labels(), **larger},
            force=force,
            on_log=lambda chunk: self.logger.debug("%s", chunk.text.rstrip()),
        )

    async def _open(self, cage: AsyncClient, image: ImageInfo, size: Limits) -> AsyncSession:
        given = {
            **self.options.model_dump(include={"risk", "idle", "lifetime"}, exclude_none=True),
            **self._asked(),
            **size,
            "image": image.name,
            "profile": self.options.profile if self._network_is_public else None,
            "user": image.user or "root",
            "cwd": self.task_env_config.workdir or image.workdir or "/",
            "env": self._startup_env(),
            "labels": self._labels(),
        }
        return await open_session(cage, given, idle=IDLE, lifetime=LIFETIME)

    async def _entrypoint_state(self) -> str | None:
        with suppress(JobNotFound):  # It ended so long ago that its job is no longer kept.
            if self._entrypoint:
                return await when_there_is_room(self._entrypoint.state)
        return None

    async def _tell_of_entrypoint(self) -> None:
        failures = Status.FAILED, Status.OUT_OF_MEMORY
        if self._entrypoint and await self._entrypoint_state() in failures:
            _, _, stderr = as_from_a_shell(await self._entrypoint.result())
            self.logger.warning("The task's ENTRYPOINT failed: %r", stderr[-2000:])


def _cut_short(what: str) -> SandboxLost:
    """The task allowed more time, so a reward would be for another task."""
    return SandboxLost(f"{what} was stopped by the profile's max_timeout, which must be raised")
