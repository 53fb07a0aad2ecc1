"""Runs an action as a process, in a session that lasts only as long as the command."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from goldcage import Action, AsyncClient, Session
from goldcage.cli_api import tidy
from goldcage_core.contract.options import DAY, MAX_FILE_BYTES, SHAPE
from goldcage_core.errors import InvalidAction
from goldcage_infra.cli.destination import Destination
from goldcage_infra.cli.standard_input import READ_AHEAD, StandardInput
from goldcage_infra.terminal import notice

SESSION_OPTIONS = ("risk", "image", "snapshot", "profile", "max_processes", *SHAPE)
"""Those of an action's options that are fixed for a whole session."""

_SPARE_SECONDS = 3600
"""A session outlasts its process's timeout by this, for the files that go in and come back."""
_QUIET_SECONDS = 5
_LOOK_SECONDS = 0.02


@contextmanager
def short_session(
    to: Destination, action: Action, unless_ended: StandardInput | None
) -> Iterator[Session | None]:
    """Yields a session of the action's shape, or None if that input ends before one is open."""
    options = {name: getattr(action, name) for name in SESSION_OPTIONS if action.gives(name)}
    options |= {
        "risk": to.risk or action.risk,
        "labels": action.labels,
        "wait": action.queue_timeout,
        "lifetime": action.timeout + _SPARE_SECONDS if action.gives("timeout") else DAY,
    }
    least = action.timeout if action.gives("timeout") else 0
    if not (session_id := asyncio.run(_open(to, options, least, unless_ended))):
        yield None
        return
    session = to.cage.attach(session_id)
    try:
        yield session
    finally:
        tidy(session.close)


def in_its_session(action: Action) -> Action:
    """Gives the action as its short session runs it, which is a copy of any snapshot already."""
    return action.model_copy(update={"snapshot": None}) if action.snapshot else action


async def _open(
    to: Destination, options: dict[str, Any], least: float, stdin: StandardInput | None
) -> str | None:
    """Uses asyncio for its cancelling, which leaves no session behind."""
    async with AsyncClient(to.url, tenant=to.tenant) as cage:
        opening = asyncio.create_task(_within_ceiling(cage, options, least))
        clock = asyncio.get_running_loop().time
        quiet_until, most = clock() + _QUIET_SECONDS, READ_AHEAD
        try:
            while not (await asyncio.wait([opening], timeout=_LOOK_SECONDS))[0]:
                if most == READ_AHEAD and clock() > quiet_until:
                    notice("waiting for a worker that has room for a session")
                    most = MAX_FILE_BYTES
                if stdin:
                    await asyncio.to_thread(stdin.read_ahead, most)
                    if stdin.ended and not opening.done():
                        return None
            return opening.result()
        finally:
            opening.cancel()
            await asyncio.wait([opening])


async def _within_ceiling(cage: AsyncClient, options: dict[str, Any], least: float) -> str:
    """Lowers the lifetime to the profile's ceiling, if that leaves at least `least` seconds."""
    try:
        return (await cage.session(**options)).id
    except InvalidAction as error:
        if error.field != "lifetime" or not error.ceiling:
            raise
        if error.ceiling < least:
            raise InvalidAction(
                f"the profile's sessions last {error.ceiling:.10g} s at most; lower it",
                field="timeout",
            ) from None
        options["lifetime"] = error.ceiling
    return (await cage.session(**options)).id
