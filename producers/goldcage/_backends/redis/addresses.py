"""Makes the address of a session's port, for a client of Redis or for a gateway."""

from goldcage._backends.redis.backend import RedisBackend
from goldcage_core.contract.addresses import check_address
from goldcage_core.errors import GoldcageError
from goldcage_core.ledger.access.addresses import NO_DOMAIN, Addresses
from goldcage_core.ledger.sessions.records import SessionRecord
from goldcage_core.policy.grants import no_ports


def make_url(
    backend: RedisBackend,
    session: SessionRecord,
    port: int,
    expires: float,
    pattern: str | None = None,
    key_id: str | None = None,
) -> str:
    """Gives a new address. A gateway gives its own `pattern`, and its caller's key."""
    check_address(port, expires)
    if not session.live:
        raise session.ending()
    ledger = backend.ledger
    with ledger.audit.judging(session.tenant):
        if why := backend.policy.ports_refusal(session.profile):
            raise no_ports(why)
    addresses = Addresses(ledger.connection)
    if not (pattern := pattern or addresses.pattern()):
        raise GoldcageError(NO_DOMAIN)
    if not (url := addresses.create(session.id, port, expires, pattern, key_id)):
        raise ledger.sessions.get(session.id).ending()
    return url
