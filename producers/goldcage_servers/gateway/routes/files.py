"""The routes for files on their way to a job, and back from one."""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from starlette.convertors import PathConvertor, register_url_convertor

from goldcage_core.contract.operation_jobs import FETCHES
from goldcage_core.contract.options import DAY
from goldcage_core.contract.times import moment
from goldcage_core.explain import quote
from goldcage_core.ledger.content.uploads import Upload, returned_file
from goldcage_servers.gateway.callers import Caller
from goldcage_servers.gateway.deps import Fleet, Who, own_stub
from goldcage_servers.gateway.fragments import ATTACHMENT, BYTES
from goldcage_servers.gateway.problems import Problem
from goldcage_servers.gateway.schemas import UploadReceipt
from goldcage_servers.gateway.state import Gateway
from goldcage_servers.gateway.steps import allow_upload, dropped_once_sent
from goldcage_servers.gateway.streaming import consume, download


class _FileName(PathConvertor):
    regex = r"[\s\S]*"  # An action may put a line ending in one.


register_url_convertor("file_name", _FileName())
router = APIRouter(tags=["files"])


@router.post("/v1/files", status_code=201, openapi_extra={"requestBody": BYTES})
async def upload_file(
    request: Request,
    response: Response,
    caller: Who,
    gateway: Fleet,
    keep: Annotated[float, Query(ge=1, le=7 * DAY, description="Seconds to keep it.")] = 3600,
) -> UploadReceipt:
    """Keeps the body as an upload. An action then names it as `{"upload": ID}`."""
    allowance = gateway.policy.allowance(caller.tenant)
    if "keep" in request.query_params:
        allowance.check_keep(keep)
    keep = min(keep, allowance.max_keep or keep)
    allow_upload(request, gateway)
    async with gateway.uploading[caller.tenant]:
        upload, expires = await consume(
            request, lambda pieces: gateway.uploads.put(caller.tenant, pieces, keep, allowance)
        )
    response.headers["Location"] = f"/v1/files/{upload.id}"
    part = upload.part
    return UploadReceipt(
        id=upload.id, size=part.size, sha256=part.sha256, expires_at=moment(expires)
    )


@router.get("/v1/files/{id}", **ATTACHMENT)
async def download_upload(id: str, caller: Who, gateway: Fleet) -> Response:
    """Gives an upload, as it was sent."""
    upload = await _own_upload(gateway, caller, id)
    return await download(gateway, gateway.uploads.content(upload), upload.id)


@router.delete("/v1/files/{id}", status_code=204)
async def delete_upload(id: str, caller: Who, gateway: Fleet) -> None:
    """Removes an upload, which frees its quota. Jobs that named it have their own copies."""
    await gateway.call(gateway.uploads.delete, await _own_upload(gateway, caller, id))


@router.get("/v1/jobs/{id}/files/{name:file_name}", **ATTACHMENT)
async def download_job_file(id: str, name: str, caller: Who, gateway: Fleet) -> Response:
    """Gives one of the files that a finished job returned."""
    if not (job := await own_stub(gateway, caller, id)).state.final:
        raise Problem(409, f"job {id} is {job.state}; its files come with its result")
    content = await gateway.call(returned_file, gateway.ledger.connection, id, name)
    if content is None:
        raise Problem(404, f"job {id} returned no file {quote(name)}; see its `file_errors`")
    response = await download(gateway, content, name)
    return dropped_once_sent(response, gateway, id) if job.op in FETCHES else response


async def _own_upload(gateway: Gateway, caller: Caller, upload_id: str) -> Upload:
    upload = await gateway.call(gateway.uploads.find, upload_id)
    if not (upload and caller.sees(upload.tenant)):
        raise Problem(404, f"no upload {quote(upload_id)}: the id is wrong, or it has expired")
    return upload
