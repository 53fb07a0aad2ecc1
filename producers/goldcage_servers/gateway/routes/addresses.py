"""The route that makes an address for a port of a session."""

from fastapi import APIRouter
from pydantic import ConfigDict, Field

from goldcage.server_api import make_url
from goldcage_core.contract.addresses import LONGEST_LIFE, USUAL_LIFE
from goldcage_servers.gateway.deps import Fleet, Who
from goldcage_servers.gateway.schemas import Shape
from goldcage_servers.gateway.waiting import seen_by

router = APIRouter(prefix="/v1/sessions", tags=["sessions"])


class AddressRequest(Shape):
    """A port of the session, and for how long it is to be served."""

    model_config = ConfigDict(
        extra="forbid", defer_build=False, json_schema_extra={"examples": [{"port": 8000}]}
    )

    port: int = Field(ge=1, le=65535, strict=True)
    expires: float = Field(default=USUAL_LIFE, ge=0.001, le=LONGEST_LIFE, strict=True)
    """Seconds from now."""


class Address(Shape):
    """An address that has been made."""

    url: str
    """Whoever has it can reach the port. It is not shown again."""


@router.post("/{id}/urls", status_code=201)
async def make_address(id: str, asked: AddressRequest, caller: Who, gateway: Fleet) -> Address:
    """Makes an address at which any gateway serves the port's HTTP and WebSockets, with no key.

    It stops when it expires, the session ends, or this key does.
    """

    def make() -> str:
        session = gateway.ledger.sessions.get(id, seen_by(caller))
        backend, pattern = gateway.backend(session.tenant), gateway.options.address_pattern
        return make_url(backend, session, asked.port, asked.expires, pattern, caller.key_id)

    return Address(url=await gateway.call(make))
