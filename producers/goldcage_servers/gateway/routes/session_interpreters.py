"""The route that ends one of a session's interpreters."""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from goldcage_core.contract.operations import StopInterpreter
from goldcage_servers.gateway.file_calls import CALL_HEADERS, LATER, FileWait, nothing, perform

router = APIRouter(prefix="/v1/sessions/{id}", tags=["sessions"])


@router.delete("/interpreter", status_code=204, responses={202: LATER}, openapi_extra=CALL_HEADERS)
async def stop_session_interpreter(
    request: Request,
    id: str,
    name: Annotated[str | None, Query(description="Leave it out for the default one.")] = None,
    wait: FileWait = 60,
) -> Response:
    """Ends an interpreter after the earlier steps, if it is there. Its next cell starts afresh."""
    return await perform(request, id, StopInterpreter.of(name), wait, nothing)
