"""What a fleet that ends with its command cannot honour, and so must refuse."""

from collections.abc import Iterable

from goldcage_core.config.discovery import find_url
from goldcage_core.config.settings import Settings
from goldcage_core.contract.action import Action

_FORGETS = "forgets its jobs"
_LACKS = {
    "webhook": "sends no webhooks",
    "key": _FORGETS,
    "keep": _FORGETS,
    "snapshot": "has no snapshots",
}


def needed(settings: Settings) -> bool:
    """Says whether there is no fleet to reach, so that the command would start its own."""
    return not (settings.url or find_url(settings))


def unhonoured(action: Action, options: Iterable[str] = _LACKS) -> str | None:
    """Names one of the `options` that a private fleet would ignore, with the cause and the mend."""
    for name in options:
        if getattr(action, name) != Action.model_fields[name].default:
            return (
                f"{name} needs a running fleet, as the private one of a single command "
                f"{_LACKS[name]}; start `goldcage dev`, or leave it out"
            )
    return None
