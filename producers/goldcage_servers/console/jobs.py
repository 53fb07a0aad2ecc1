"""Routes for looking into one job, and for replaying a dead letter."""

from collections.abc import AsyncGenerator, Callable
from typing import Annotated

from fastapi import APIRouter, Path, Response
from pydantic import BaseModel

from goldcage_core.contract.result import Stream
from goldcage_core.ledger.jobs.excerpts import Contents
from goldcage_core.ledger.records import Part, Record, Report
from goldcage_servers.console import raster, views
from goldcage_servers.gateway import streaming
from goldcage_servers.gateway.deps import Fleet, Who, own_job
from goldcage_servers.gateway.fragments import ATTACHMENT, OCTETS, sends
from goldcage_servers.gateway.problems import Problem
from goldcage_servers.gateway.routes import files  # noqa: F401  # It defines `file_name` for paths.
from goldcage_servers.gateway.state import Gateway

router = APIRouter(prefix="/v1/jobs/{id}", tags=["jobs"])

JobId = Annotated[str, Path(alias="id")]

_IMAGE = sends("The image.", *raster.MEDIA_TYPES)


class Replayed(BaseModel):
    """The job that a dead letter was replayed as."""

    id: str


@router.get("/detail")
async def get_job_detail(job_id: JobId, caller: Who, gateway: Fleet) -> views.JobDetail:
    """Gives all about a job but its code, its output and its files' content."""
    standing = await own_job(gateway, caller, job_id)
    contents = Contents(gateway.ledger.connection, standing.job)
    return await gateway.transfer(views.detail, standing, contents)


@router.get("/code")
async def get_job_code(job_id: JobId, caller: Who, gateway: Fleet) -> views.JobCode:
    """Gives what a job runs, and within what limits."""
    job = (await own_job(gateway, caller, job_id)).job
    return await gateway.transfer(views.code, job, Contents(gateway.ledger.connection, job))


@router.get("/output/{stream}", **ATTACHMENT)
async def get_job_output(
    job_id: JobId, stream: Stream, caller: Who, gateway: Fleet, so_far: bool = False
) -> Response:
    """Gives one stream's exact bytes, as a file. An unfinished job gives them only with `so_far`.

    If its middle was dropped, the header `Goldcage-Cut` has the `offset` and the `size` of that.
    """
    job = (await own_job(gateway, caller, job_id)).job
    if not (job.finished or so_far):
        raise Problem(409, f"job {job_id} is {job.state}; wait for its end, or add ?so_far=true")
    headers = {"Content-Disposition": streaming.attachment(f"{job_id}-{stream}.txt")}
    if job.finished:
        report = await gateway.transfer(Contents(gateway.ledger.connection, job).report)
        if cut := report.cuts.get(stream):
            headers["Goldcage-Cut"] = f"offset={cut.offset}, size={cut.size}"
    content = _output(gateway, job_id, stream)
    return await streaming.stream(content, OCTETS, headers)


@router.get("/images/{name:file_name}", **_IMAGE)
async def get_job_image(job_id: JobId, name: str, caller: Who, gateway: Fleet) -> Response:
    """Gives a returned file, if its bytes are a PNG, JPEG, GIF or WebP that is fit to be shown."""
    job = (await own_job(gateway, caller, job_id)).job
    return await gateway.transfer(_image, gateway, job, lambda report: report.files.get(name))


@router.get("/figures/{index}", **_IMAGE)
async def get_job_figure(job_id: JobId, index: int, caller: Who, gateway: Fleet) -> Response:
    """Gives one of a step's figures, counting from 0."""
    job = (await own_job(gateway, caller, job_id)).job
    return await gateway.transfer(
        _image, gateway, job, lambda report: dict(enumerate(report.figures)).get(index)
    )


@router.post("/replay")
async def replay_job(job_id: JobId, caller: Who, gateway: Fleet) -> Replayed:
    """Runs a dead letter again as a new job. Asked twice, it gives the same new job."""
    job = (await own_job(gateway, caller, job_id)).job
    if not (job.dead or job.child):
        raise Problem(409, f"job {job_id} is not a dead letter; retry it instead")
    new_id = await gateway.copy(gateway.ledger.retry, job_id, gateway.policy, replay=True)
    return Replayed(id=new_id)


async def _output(gateway: Gateway, job_id: str, wanted: Stream) -> AsyncGenerator[bytes, None]:
    pages = gateway.ledger.results.log_pages(job_id)
    while (entries := await gateway.transfer(next, pages, None)) is not None:
        yield b"".join(data for stream, data in entries if stream == wanted)


def _image(gateway: Gateway, job: Record, pick: Callable[[Report], Part | None]) -> Response:
    contents = Contents(gateway.ledger.connection, job)
    part = pick(report := contents.report())
    if part and part.size <= raster.MAX_BYTES:
        data = b"".join(contents.outputs(report).read(part))
        if found := raster.sniff(data):
            return Response(data, media_type=found.media_type)
    raise Problem(
        404,
        f"job {job.id} has no such image; one is a PNG, JPEG, GIF or WebP of at most "
        f"{raster.MAX_BYTES >> 20} MiB and {raster.MAX_PIXELS:,} pixels",
    )
