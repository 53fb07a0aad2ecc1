"""A submitted job, for ordinary code."""

from collections.abc import Generator
from functools import partial
from typing import Any

from goldcage._backends.base import Backend
from goldcage._backends.processes.output import of_any_job
from goldcage._backends.sessions import SessionBackend
from goldcage._client.driver import drive, one
from goldcage_core.contract.result import LogChunk, Result
from goldcage_core.contract.status import Status


class Job:
    """A submitted action. Get one from `Client.submit` or `Client.job`."""

    def __init__(
        self, backend: Backend[Any], job_id: str, sessions: SessionBackend | None = None
    ) -> None:
        self.id = job_id
        self._backend, self._sessions = backend, sessions

    def __repr__(self) -> str:
        return f"Job({self.id!r})"

    def state(self) -> Status:
        """Says where the job stands: `queued`, `running`, or its final status."""
        return self._backend.state(self.id)

    def result(self, wait: float | None = None) -> Result:
        """Waits for the result. Past `wait` seconds raises `WaitTimeout`, and the job goes on."""
        return one(partial(self._backend.result, self.id, wait))

    def cancel(self) -> None:
        """Stops the job, queued or running. One that has finished keeps its result."""
        self._backend.cancel(self.id)

    def logs(self, follow: bool = False) -> Generator[LogChunk, None, None]:
        """Yields the output so far; with `follow`, also the rest as it is written."""
        return drive(partial(of_any_job, self._backend, self._sessions, self.id, follow))
