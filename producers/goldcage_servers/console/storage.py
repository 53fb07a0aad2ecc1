"""The route that says how much room Redis and the store have, and who holds it."""

from fastapi import APIRouter
from pydantic import BaseModel, Field

from goldcage_core.ledger.storage import Holder, Room
from goldcage_servers.gateway.deps import Fleet, Who

router = APIRouter(prefix="/v1", tags=["fleet"])

HOLDERS = 100


class FleetStorage(BaseModel):
    """The room of Redis and of the store, in bytes, and its holders."""

    redis: Room
    store: Room | None = Field(description="Null if the fleet has no store.")
    holders: list[Holder] = Field(description=f"The largest first, and at most {HOLDERS}.")
    waiting: int = Field(description="Jobs that wait for room.")
    problem: str | None


@router.get("/storage")
async def get_storage(caller: Who, gateway: Fleet) -> FleetStorage:
    """Gives the room and its holders. A tenant is shown only its own holding and waiting jobs."""
    tenant = None if caller.operator else caller.tenant
    standing = await gateway.call(gateway.ledger.storage.standing, HOLDERS, tenant=tenant)
    return FleetStorage(
        redis=standing.redis,
        store=standing.store,
        holders=standing.holders,
        waiting=standing.holders[0].waiting if tenant else standing.waiting,
        problem=standing.problem,
    )
