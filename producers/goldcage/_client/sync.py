"""The client for ordinary code. One may be shared by many threads."""

from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from contextlib import closing
from functools import partial
from pathlib import PurePath
from typing import Self, Unpack

from goldcage._backends import builds
from goldcage._backends.base import named, snapshot_named
from goldcage._client.batch import WINDOW, Batch
from goldcage._client.connect import connect
from goldcage._client.driver import drive, one
from goldcage._client.job import Job
from goldcage._client.session import Session
from goldcage_core.contract.action import Action
from goldcage_core.contract.build_jobs import BuildOptions
from goldcage_core.contract.images import ImageInfo
from goldcage_core.contract.operations import Open
from goldcage_core.contract.result import LogChunk, Result
from goldcage_core.contract.session import OnIdle
from goldcage_core.contract.snapshots import Snapshot


class Client:
    """Submits actions to a fleet: its Redis, or with an http(s) `url` and a `key`, its gateway.

    With no `url` it uses GOLDCAGE_URL, GOLDCAGE_REDIS_URL or the running `goldcage dev`.
    """

    def __init__(
        self, url: str | None = None, *, tenant: str = "default", key: str | None = None
    ) -> None:
        self._backend, self._sessions = connect(url, tenant, key)

    def run(self, action: Action, wait: float | None = None) -> Result:
        """Submits the action and waits for its result."""
        return one(partial(self._backend.run, action, wait))

    def submit(self, action: Action) -> Job:
        """Queues the action. Once this returns, the job gets exactly one final result."""
        return Job(self._backend, self._backend.submit(action))

    def job(self, job_id: str) -> Job:
        """Finds a job by its id, whichever process submitted it. Raises `JobNotFound`."""
        job = Job(self._backend, job_id, self._sessions)
        job.state()
        return job

    def map(
        self,
        actions: Iterable[Action],
        wait: float | None = None,
        *,
        ordered: bool = True,
        name: str | None = None,
        share_kernel: bool = False,
        window: int = WINDOW,
    ) -> Generator[Result, None, None]:
        """Runs the actions, `window` at a time, and yields each result.

        `wait` bounds the wait for the next one. Closing early cancels the unfinished jobs,
        unless the batch has a `name`: then the same call resumes it.
        """
        batch = Batch(
            self._backend,
            wait=wait,
            ordered=ordered,
            name=name,
            share_kernel=share_kernel,
            window=window,
            in_memory=isinstance(actions, list | tuple),
        )
        return drive(batch.steps, actions)

    def delete_batch(self, name: str) -> bool:
        """Forgets a named batch and cancels its unfinished jobs. False if there was none."""
        return self._backend.delete_batch(named("name", name))

    def session(
        self,
        *,
        risk: str | None = None,
        image: str | None = None,
        profile: str | None = None,
        memory_mb: int | None = None,
        cpus: float | None = None,
        disk_mb: int | None = None,
        max_processes: int | None = None,
        user: str | int | None = None,
        cwd: str | PurePath | None = None,
        env: Mapping[str, str] | None = None,
        labels: Mapping[str, str] | Sequence[str] | None = None,
        snapshot: str | None = None,
        idle: float | None = None,
        lifetime: float | None = None,
        on_idle: OnIdle | None = None,
        deadline: float | None = None,
        on_deadline: OnIdle | None = None,
        durable: bool | None = None,
        wait: float | None = None,
    ) -> Session:
        """Opens a sandbox that lasts until it is closed, `idle` or past its `lifetime`.

        With `snapshot`, an id or a name, it starts as a copy of that. With `on_idle="pause"` it is
        paused instead of expiring. If it is `durable`, it outlives its worker's death.
        """
        opening = Open.of(
            risk=risk,
            image=image,
            profile=profile,
            memory_mb=memory_mb,
            cpus=cpus,
            disk_mb=disk_mb,
            max_processes=max_processes,
            user=user,
            cwd=cwd,
            env=env,
            labels=labels,
            snapshot=snapshot,
            idle=idle,
            lifetime=lifetime,
            on_idle=on_idle,
            deadline=deadline,
            on_deadline=on_deadline,
            durable=durable,
        )
        session_id = one(partial(self._sessions.open, opening, wait))
        return Session(self._backend, self._sessions, session_id, owned=True)

    def attach(self, session_id: str) -> Session:
        """Finds a session by its id, whichever process opened it. Raises `SessionNotFound`."""
        return Session(
            self._backend, self._sessions, self._sessions.info(session_id).id, owned=False
        )

    def build_image(
        self,
        name: str,
        context: str | PurePath | None = None,
        *,
        dockerfile: str | bytes | PurePath | None = None,
        source: str | None = None,
        build_args: Mapping[str, str] | None = None,
        target: str | None = None,
        cache: bool = True,
        on_log: Callable[[LogChunk], object] | None = None,
        wait: float | None = None,
        **options: Unpack[BuildOptions],
    ) -> ImageInfo:
        """Builds one of the tenant's images, in place of any of that name, or raises `BuildError`.

        `context` is a folder. `dockerfile` is a `Path` or its text, if it is not the folder's own.
        `source` is a registry's reference, in place of both. `on_log` is given the live output.
        """
        given = builds.named(name, context, dockerfile, source, build_args, target, cache, options)
        with closing(drive(partial(builds.run, self._backend, given, wait, bool(on_log)))) as call:
            while isinstance(found := next(call), LogChunk):
                assert on_log
                on_log(found)
        return found

    def submit_build(
        self,
        name: str,
        context: str | PurePath | None = None,
        *,
        dockerfile: str | bytes | PurePath | None = None,
        source: str | None = None,
        build_args: Mapping[str, str] | None = None,
        target: str | None = None,
        cache: bool = True,
        **options: Unpack[BuildOptions],
    ) -> Job:
        """Queues a build, as `build_image` does, without waiting for it."""
        given = builds.named(name, context, dockerfile, source, build_args, target, cache, options)
        return Job(self._backend, builds.submit(self._backend, given))

    def image(self, name: str) -> ImageInfo:
        """Finds one of the tenant's own images. Raises `ImageNotFound`."""
        return self._backend.image(name)

    def images(self) -> list[ImageInfo]:
        """Lists the tenant's own images, by name."""
        return self._backend.images()

    def delete_image(self, name: str) -> bool:
        """Deletes an image. Sandboxes that run on it go on. False if there was none."""
        return self._backend.delete_image(name)

    def snapshot(self, id_or_name: str) -> Snapshot:
        """Finds one of the tenant's snapshots. Raises `SnapshotNotFound`."""
        return self._backend.snapshot(snapshot_named(id_or_name))

    def snapshots(self) -> list[Snapshot]:
        """Lists the tenant's snapshots, newest first."""
        return self._backend.snapshots()

    def delete_snapshot(self, id_or_name: str) -> bool:
        """Deletes a snapshot. Sandboxes that started from it go on. False if there was none."""
        return self._backend.delete_snapshot(snapshot_named(id_or_name))

    def close(self) -> None:
        """Lets the connections go. Submitted jobs run on."""
        self._backend.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
