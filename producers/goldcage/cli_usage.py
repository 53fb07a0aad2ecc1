"""How `goldcage usage` asks a gateway, by the client's own link. It may change in any release."""

from contextlib import closing
from typing import Any

from goldcage._backends.http.link import Link
from goldcage_core.config.settings import Settings
from goldcage_core.contract.usage_report import UsageReport


def usage_from(gateway: str, settings: Settings, **asked: Any) -> UsageReport:
    """Gives as much as the settings' key may see. `asked` are the route's parameters."""
    given = {name: value for name, value in asked.items() if value}
    with closing(Link(gateway, settings.key, settings.redis_patience)) as link:
        return UsageReport.model_validate(link.call("GET", "/v1/usage", params=given))
