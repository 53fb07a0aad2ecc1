"""The client for ordinary code. One may be shared by many threads."""

import threading
import time
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from contextlib import closing
from functools import partial
from typing import Any, Self, TypeVar

from goldcage._backends.base import Backend, named
from goldcage._backends.calls import END, Call, Pull, Sleep
from goldcage._client.batch import WINDOW, Batch
from goldcage._client.connect import connect
from goldcage._client.session import Session
from goldcage_core.contract.action import Action
from goldcage_core.contract.inbox import Inbox
from goldcage_core.contract.result import LogChunk, Result
from goldcage_core.contract.session import SessionOptions
from goldcage_core.contract.status import Status

T = TypeVar("T")


def _drive(
    call: Callable[[Inbox], Call[T]], actions: Iterable[Action] = ()
) -> Generator[T, None, None]:
    rung, source = threading.Event(), iter(actions)
    answer: object = None
    with closing(call(Inbox(rung.set))) as steps:
        while True:
            try:
                step, answer = steps.send(answer), None
            except StopIteration:
                return
            if isinstance(step, Sleep):
                if rung.wait(step.seconds) and step.gather:
                    time.sleep(step.gather)
                rung.clear()
            elif isinstance(step, Pull):
                try:
                    answer = next(source, END)
                except Exception as error:
                    answer = error
            else:
                yield step


def _one(call: Callable[[Inbox], Call[T]]) -> T:
    (value,) = _drive(call)
    return value


class Job:
    """A submitted action. Get one from `Client.submit` or `Client.job`."""

    def __init__(self, backend: Backend[Any], job_id: str) -> None:
        self.id = job_id
        self._backend = backend

    def __repr__(self) -> str:
        return f"Job({self.id!r})"

    def state(self) -> Status:
        """`queued`, `running`, or the final status."""
        return self._backend.state(self.id)

    def result(self, wait: float | None = None) -> Result:
        """Waits for the result. Past `wait` seconds raises `WaitTimeout`, and the job goes on."""
        return _one(partial(self._backend.result, self.id, wait))

    def cancel(self) -> None:
        """Stops the job, queued or running. One that has finished keeps its result."""
        self._backend.cancel(self.id)

    def logs(self, follow: bool = False) -> Generator[LogChunk, None, None]:
        """The output so far; with `follow`, also the rest as it is written."""
        return _drive(partial(self._backend.logs, self.id, follow))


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
        return _one(partial(self._backend.run, action, wait))

    def submit(self, action: Action) -> Job:
        """Queues the action. Once this returns, the job gets exactly one final result."""
        return Job(self._backend, self._backend.submit(action))

    def job(self, job_id: str) -> Job:
        """A job by its id, whichever process submitted it. Raises `JobNotFound`."""
        job = Job(self._backend, job_id)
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
        return _drive(batch.steps, actions)

    def delete_batch(self, name: str) -> bool:
        """Forgets a named batch and cancels its unfinished jobs. False if there was none."""
        return self._backend.delete_batch(named("name", name))

    def session(
        self,
        *,
        risk: str | None = None,
        image: str = "base",
        profile: str | None = None,
        memory_mb: int = 512,
        cpus: float = 1,
        disk_mb: int = 1024,
        env: Mapping[str, str] | None = None,
        labels: Mapping[str, str] | Sequence[str] | None = None,
        idle: float = 600,
        lifetime: float = 3600,
        wait: float | None = None,
    ) -> Session:
        """Holds one sandbox across actions, until it is closed, `idle` or past its `lifetime`."""
        options = SessionOptions.of(
            risk=risk,
            image=image,
            profile=profile,
            memory_mb=memory_mb,
            cpus=cpus,
            disk_mb=disk_mb,
            env=env,
            labels=labels,
            idle=idle,
            lifetime=lifetime,
        )
        return Session._open(self._sessions, _one, partial(Job, self._backend), options, wait)

    def attach(self, session_id: str) -> Session:
        """A session by its id, whichever process opened it. Raises `SessionNotFound`."""
        return Session._attach(self._sessions, _one, partial(Job, self._backend), session_id)

    def close(self) -> None:
        """Lets the connections go. Submitted jobs run on."""
        self._backend.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
