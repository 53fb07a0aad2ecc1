"""A session's shell, which remembers from one script to the next."""

from collections.abc import Awaitable, Callable
from typing import Unpack

from goldcage._client.job import Job
from goldcage._client.job_async import AsyncJob
from goldcage_core.contract.action import Action, ActionOptions
from goldcage_core.contract.ids import new_id
from goldcage_core.contract.result import Result


class _Named:
    """The name by which a session knows a shell. The state is all in the sandbox."""

    def __init__(self, name: str | None) -> None:
        self.name = new_id() if name is None else name
        self.action("")  # Refuses a bad name now.

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})"

    def action(self, script: str | bytes, **options: Unpack[ActionOptions]) -> Action:
        """Makes the step that runs a script in this shell.

        Given to `Session.start`, it begins with what the shell remembers, and changes none of it.
        """
        options["shell_name"] = self.name
        return Action.shell(script, **options)


class Shell(_Named):
    """A bash that keeps its folder, variables and functions. Get one from `Session.shell`."""

    def __init__(
        self,
        run: Callable[[Action, float | None], Result],
        submit: Callable[[Action], Job],
        name: str | None = None,
    ) -> None:
        super().__init__(name)
        self._run, self._submit = run, submit

    def run(
        self, script: str | bytes, *, wait: float | None = None, **options: Unpack[ActionOptions]
    ) -> Result:
        """Runs the script as the session's next step. It takes the options of `Action.shell`."""
        return self._run(self.action(script, **options), wait)

    def submit(self, script: str | bytes, **options: Unpack[ActionOptions]) -> Job:
        """Queues the script as the session's next step."""
        return self._submit(self.action(script, **options))


class AsyncShell(_Named):
    """A `Shell` whose calls are awaited."""

    def __init__(
        self,
        run: Callable[[Action, float | None], Awaitable[Result]],
        submit: Callable[[Action], Awaitable[AsyncJob]],
        name: str | None = None,
    ) -> None:
        super().__init__(name)
        self._run, self._submit = run, submit

    async def run(
        self, script: str | bytes, *, wait: float | None = None, **options: Unpack[ActionOptions]
    ) -> Result:
        return await self._run(self.action(script, **options), wait)

    async def submit(self, script: str | bytes, **options: Unpack[ActionOptions]) -> AsyncJob:
        return await self._submit(self.action(script, **options))
