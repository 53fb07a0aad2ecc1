"""What a fleet that ends with its command cannot honour, and so must refuse."""

from goldcage_core.config.discovery import find_url
from goldcage_core.config.settings import Settings
from goldcage_core.contract.action import Action

_FORGETS = "forgets its jobs"
_LACKS = {"webhook": "sends no webhooks", "key": _FORGETS, "keep": _FORGETS}


def needed(settings: Settings) -> bool:
    """Says whether there is no fleet to reach, so that the command would start its own."""
    return not (settings.url or find_url(settings))


def unhonoured(action: Action, *, durable: bool = False) -> str | None:
    """Names an option of the action that a private fleet would ignore, with the cause and mend.

    A `durable` one keeps its jobs.
    """
    for name, lack in _LACKS.items():
        asked = getattr(action, name) != Action.model_fields[name].default
        if asked and not (durable and lack == _FORGETS):
            return (
                f"{name} needs a running fleet, as the private one of a single command {lack}; "
                "start `goldcage dev`, or leave it out"
            )
    return None
