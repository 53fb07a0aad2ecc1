"""A sandbox as E2B's SDKs know it: a session, and the few facts that only they ask about."""

import posixpath
from dataclasses import dataclass
from typing import Literal, Self

from goldcage import Action, AsyncSession, GoldcageError, SessionInfo, Status
from goldcage_core.contract.ids import no_session
from goldcage_core.contract.options import USUAL_USER
from goldcage_core.ledger.records import Stored
from goldcage_servers.e2b.guest import preparation
from goldcage_servers.e2b.tenancy import Tenancy

USER, HOME = "user", "/home/user"
FACTS, METADATA, CONTEXT, WATCH = "sandbox", "metadata", "context:", "watch:"
"""The names of its annotations, or their starts. Metadata is apart, as few requests need it."""
LABELS = {"via": "e2b"}
USUAL_TIMEOUT = 300


class Facts(Stored):
    """What is kept of a sandbox beside its session."""

    version: Literal[1] = 1
    template: str
    user: str
    """Whom a call runs as unless it names another."""
    auto_resume: bool = False


def stays_paused(info: SessionInfo) -> bool:
    """One that is only moving to another worker does not."""
    return info.paused and not info.resuming


@dataclass(frozen=True)
class Sandbox:
    """One of the caller's sandboxes, as it was when the request came."""

    tenancy: Tenancy
    session: AsyncSession
    info: SessionInfo
    facts: Facts

    @classmethod
    async def find(cls, tenancy: Tenancy, sandbox_id: str) -> Self:
        """Raises unless it is live, is the caller's, and was made by these routes."""

        def look() -> tuple[SessionInfo, str | None]:
            info = tenancy.sessions.info(sandbox_id)
            return info, tenancy.gateway.annotations.get(info.id, FACTS)

        info, facts = await tenancy.gateway.call(look)
        info.check()
        if not facts:
            raise no_session(sandbox_id)
        return cls(
            tenancy, await tenancy.cage.attach(info.id), info, Facts.model_validate_json(facts)
        )

    @property
    def id(self) -> str:
        return self.info.id

    @property
    def paused(self) -> bool:
        return stays_paused(self.info)

    @property
    def has_root(self) -> bool:
        """Whether the policy allows root. If so, it is the session's own user, as it is envd's."""
        return self.info.user != USUAL_USER

    def user(self, named: str | None) -> str:
        user = named or self.facts.user
        return USUAL_USER if user == USER and not self.has_root else user

    def path(self, given: str, user: str) -> str:
        """Makes a path absolute, from the user's home. An empty one is the working folder."""
        if not given:
            return self.info.cwd
        if given.partition("/")[0] == "~":
            given = f".{given[1:]}"
        home = "/root" if user == "root" else f"/home/{user}"
        return "/" + posixpath.normpath(posixpath.join(home, given)).lstrip("/")

    def environment(self, user: str) -> dict[str, str]:
        """Gives the variables that E2B adds. Each call has them, as a copy's differ."""
        return {
            "E2B_SANDBOX": "true",
            "E2B_SANDBOX_ID": self.id,
            "E2B_TEMPLATE_ID": self.facts.template,
            "LOGNAME": user,
        }

    async def prepare(self) -> None:
        """Gives it E2B's user and starts `sudo`, unless it has those or may not."""
        if not self.has_root:
            return
        result = await self.session.run(Action.command(["/bin/sh"], stdin=preparation(), keep=60))
        if result.status != Status.SUCCEEDED:
            (await self.session.info()).check()
            why = result.error or result.stderr_text[-500:].strip()
            raise GoldcageError(f"cannot give the sandbox its user; job {result.job_id}: {why}")
