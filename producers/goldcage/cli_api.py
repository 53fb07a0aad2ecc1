"""What the command line may use of the client, besides its public names.

It is apart from server_api.py, which loads Redis's library. It may change in any release.
"""

from contextlib import closing
from typing import TYPE_CHECKING, Any

from goldcage import Action, Client, Job
from goldcage_core.config.settings import Settings

if TYPE_CHECKING:
    from goldcage_core.contract.usage_report import UsageReport


def submit_for_most_output(client: Client, action: Action) -> Job:
    """Submits the action, wishing for as large a `max_output` as the policy gives freely.

    The wish is no part of the action, so it changes neither what a key names nor the risk.
    """
    return Job(client._backend, client._backend.submit(action, most_output=True))


def usage_from(gateway: str, settings: Settings, **asked: Any) -> "UsageReport":
    """Gives as much as the settings' key may see. `asked` are the route's parameters."""
    from goldcage._backends.http.link import Link  # Late, so that `goldcage run` starts fast.
    from goldcage_core.contract.usage_report import UsageReport

    given = {name: value for name, value in asked.items() if value}
    with closing(Link(gateway, settings.key, settings.redis_patience)) as link:
        return UsageReport.model_validate(link.call("GET", "/v1/usage", params=given))
