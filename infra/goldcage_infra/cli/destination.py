"""Finds the fleet on which a command runs its one action, or starts a private one."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import TYPE_CHECKING, NamedTuple

from goldcage_core.config.settings import Settings
from goldcage_core.contract.action import Action
from goldcage_core.contract.status import Risk
from goldcage_core.errors import InvalidAction
from goldcage_core.policy import load_policy
from goldcage_infra.cli import private_fleet
from goldcage_infra.embedded import reach

if TYPE_CHECKING:
    from goldcage import Client


class Destination(NamedTuple):
    """A client of the fleet, and what another would need."""

    cage: "Client"
    url: str | None
    tenant: str
    risk: Risk | None
    """The action's, unless a gateway judges it by its own policy, or a snapshot has a say."""


@contextmanager
def destination(settings: Settings, action: Action, tenant: str) -> Iterator[Destination]:
    if (fault := private_fleet.unhonoured(action, ["snapshot"])) and private_fleet.needed(settings):
        raise InvalidAction(f"--{fault}")
    risk = None
    if not (settings.url or action.snapshot):
        risk = load_policy(settings.policy).decide(action, tenant=tenant).risk
    with (
        nullcontext(settings.url)
        if settings.url
        else reach(settings, [risk] if risk else []) as url
    ):
        from goldcage import Client  # Late, so that a refusal is quick.

        with Client(url, tenant=tenant) as cage:
            yield Destination(cage, url, tenant, risk)
