"""The console: a page of plain JavaScript under static/, and the routes that only it needs."""

from fastapi import APIRouter

from goldcage_servers.console import fleet, jobs, pages, storage
from goldcage_servers.console.pages import PUBLIC

__all__ = ["PUBLIC", "router"]

router = APIRouter()
for _part in (fleet, storage, jobs, pages):
    router.include_router(_part.router)
