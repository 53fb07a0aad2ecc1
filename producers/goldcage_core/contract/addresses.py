"""What may be asked of an address: a URL at which gateways serve a port of a session."""

from goldcage_core.contract.live import Port
from goldcage_core.contract.options import DAY
from goldcage_core.errors import InvalidAction
from goldcage_core.explain import quote

USUAL_LIFE = 3600
LONGEST_LIFE = 7 * DAY
MAX_ADDRESSES = 256
"""Of one session, that have not expired."""


def check_address(port: int, expires: float) -> None:
    """Raises `InvalidAction` unless an address can have this port and this life in seconds."""
    Port(port)
    number = isinstance(expires, int | float) and not isinstance(expires, bool)
    if not (number and 0.001 <= expires <= LONGEST_LIFE):
        raise InvalidAction(
            f"must be seconds, above 0 and up to {LONGEST_LIFE:,} (a week), not {quote(expires)}",
            field="expires",
        )
