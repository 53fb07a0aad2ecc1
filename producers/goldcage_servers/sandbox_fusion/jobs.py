"""Runs one call's jobs, and waits where the fleet would refuse them for now."""

import random
import time
from collections.abc import Collection

from goldcage import Action, AsyncJob, InvalidAction, Overloaded, Result, WaitTimeout
from goldcage.adapter_tools import in_passing
from goldcage_servers.gateway.state import Gateway, Stopping
from goldcage_servers.sandbox_fusion.tickets import LONGEST_PAUSE, TURNS, Ticket


class Jobs:
    """The jobs of one ticket. A step that an earlier request submitted is picked up again.

    After `held` seconds, waiting ends in `TimeoutError`.
    """

    def __init__(self, gateway: Gateway, tenant: str, ticket: Ticket, held: float) -> None:
        self._gateway, self._cage = gateway, gateway.client(tenant)
        self._ticket, self._until = ticket, time.monotonic() + held
        # Nobody cancels the job of a caller who does not follow a redirect.
        self._queue_timeout = TURNS * (held + LONGEST_PAUSE)
        self._unfinished: AsyncJob | None = None
        self.waiting_for = "the fleet has not accepted it yet"

    async def run(self, step: str, action: Action, ours: Collection[str]) -> Result:
        """Runs an action. The limits that are `ours`, and not the caller's, yield to ceilings."""
        given = {
            "key": f"run_code/{self._ticket.call}/{step}",
            "queue_timeout": self._queue_timeout,
        }
        job = self._unfinished = await self._submit(action.model_copy(update=given), ours)
        self.waiting_for = f"job {job.id} has no result"
        try:
            result = await job.result(max(self._until - time.monotonic(), 0))
        except WaitTimeout as error:
            self.waiting_for += f": {error.public_message or error.reason}"
            raise
        self._unfinished = None
        return result

    async def abandon(self) -> None:
        if self._unfinished:
            await in_passing(self._unfinished.cancel())

    async def _submit(self, action: Action, ours: Collection[str]) -> AsyncJob:
        pause = 0.05
        while True:
            try:
                return await self._cage.submit(action)
            except InvalidAction as refusal:
                name, ceiling = refusal.field or "", refusal.ceiling
                too_short = name == "timeout" and (ceiling or 0) <= (action.cpu_timeout or 0)
                if name not in ours or ceiling is None or too_short:
                    raise
                action = action.model_copy(update={name: ceiling})
            except Overloaded as refusal:
                self.waiting_for = refusal.public_message or str(refusal)
                await self._sleep(random.uniform(pause / 2, pause))
                pause = min(2 * pause, 1)

    async def _sleep(self, seconds: float) -> None:
        if time.monotonic() >= self._until:
            raise TimeoutError
        if self._gateway.closing:
            raise Stopping("this gateway is stopping; send the request again")
        with self._gateway.waiter() as waiter:
            await waiter.wait(seconds)
