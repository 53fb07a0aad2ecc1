"""A job as the console shows it. However large the job, these are small."""

import codecs
from contextlib import suppress
from datetime import datetime
from typing import Any

from pydantic import BaseModel, Field

from goldcage_core.contract import displays
from goldcage_core.contract.action import Kind
from goldcage_core.contract.job_summary import JobSummary
from goldcage_core.contract.result import Cut, EgressDecision, Usage
from goldcage_core.contract.status import Status
from goldcage_core.contract.times import moment
from goldcage_core.errors import GoldcageError
from goldcage_core.ledger.content.reader import ContentReader
from goldcage_core.ledger.jobs.excerpts import Contents, start_of
from goldcage_core.ledger.jobs.results import Standing
from goldcage_core.ledger.jobs.summaries import summarize
from goldcage_core.ledger.records import Part, Record, Report
from goldcage_servers.console import raster

MAX_SOURCE = 256 << 10
MAX_SNIFFED = 24
MAX_LISTED, MAX_CAPTION = 50, 2000
_LIKELY_IMAGES = (".png", ".jpg", ".jpeg", ".gif", ".webp")


class Picture(BaseModel):
    """The size of an image that is fit to be shown."""

    width: int
    height: int


class ListedDisplay(BaseModel):
    """One of a cell's displays. Only its plain text is shown, as the rest could be live content."""

    types: list[str]
    text: str = Field(description=f"The first {MAX_CAPTION:,} bytes of its `text/plain`.")


class NamedFile(BaseModel):
    """A file's name and size."""

    name: str
    size: int


class ReturnedFile(NamedFile):
    """A file that a job returned."""

    image: Picture | None = Field(description=f"At most {MAX_SNIFFED} files are looked into.")


class JobCode(BaseModel):
    """What a job runs, and within what limits."""

    kind: Kind
    source: str | None = Field(description="The start of a script.")
    size: int = Field(description="Of the whole script or module.")
    cut: bool
    argv: list[str]
    module: str | None
    args: list[str]
    env: list[str] = Field(description="Names only, as the values may be secret.")
    stdin_size: int | None
    files: list[NamedFile]
    image: str
    snapshot: str | None
    profile: str | None
    user: str
    cwd: str
    timeout: float | None = Field(description="Null for a process that was given none.")
    cpu_timeout: float | None
    max_output: int
    memory_mb: int
    cpus: float
    disk_mb: int


class JobOutcome(BaseModel):
    """What came of a finished job, without its output."""

    exit_code: int | None
    truncated: bool
    cuts: dict[str, Cut]
    shared_kernel: bool
    usage: Usage
    value: str | None
    variables_lost: bool
    figures: list[Picture | None] = Field(description="Null for one that cannot be shown.")
    files: list[ReturnedFile]
    figures_dropped: int
    displays: list[ListedDisplay] = Field(description=f"The first {MAX_LISTED}.")
    displays_dropped: int
    file_errors: dict[str, str]
    skipped_files: list[str]
    egress: list[EgressDecision]


class JobAttempt(BaseModel):
    """One worker's try at a job."""

    number: int
    worker: str
    runtime: str
    ending: Status
    claimed_at: datetime
    began_at: datetime | None
    ended_at: datetime | None
    exit_code: int | None
    error: str | None


class JobDetail(JobSummary):
    """A job's summary, with its attempts in full and all else but its content."""

    attempts: list[JobAttempt]  # type: ignore[assignment]
    reasons: list[str]
    waiting_for: str | None
    trace_id: str
    now: datetime
    kept_until: datetime | None = Field(description="The same as `expires_at`.")
    outcome: JobOutcome | None = Field(description="Null until the job has finished.")


def code(job: Record, contents: Contents) -> JobCode:
    """Describes what a job runs."""
    spec, source = contents.spec(), None
    if spec.kind in ("python", "shell"):
        start = start_of(contents.inputs(), spec.source, MAX_SOURCE)
        decoder = codecs.getincrementaldecoder("utf-8-sig")("replace")
        source = decoder.decode(start, final=len(start) == spec.source.size)
    own = {
        "source": source,
        "size": spec.source.size,
        "timeout": None if spec.process and not spec.process.timed else spec.timeout,
        "max_output": job.output_room or job.lowered_limits.get("max_output", spec.max_output),
        "cut": source is not None and spec.source.size > MAX_SOURCE,
        "env": sorted(spec.env),
        "stdin_size": spec.stdin and spec.stdin.size,
        "files": [NamedFile(name=name, size=part.size) for name, part in spec.files.items()],
    }
    return JobCode.model_validate(vars(spec) | own)


def detail(standing: Standing, contents: Contents) -> JobDetail:
    """Describes a job for its own page."""
    job, summary = standing.job, summarize(standing.job)
    own: dict[str, Any] = {
        "reasons": job.reasons,
        "waiting_for": None if job.finished else standing.waiting_for(),
        "trace_id": job.trace_id,
        "now": moment(standing.now),
        "kept_until": summary.expires_at,
        "attempts": [
            vars(attempt) | {"runtime": stored.runtime}
            for attempt, stored in zip(job.history(), job.attempts, strict=True)
        ],
        "outcome": job.finished and _outcome(job, contents),
    }
    return JobDetail.model_validate(vars(summary) | own)


def _outcome(job: Record, contents: Contents) -> JobOutcome:
    report = contents.report()
    content_reader = contents.outputs(report)
    own = {
        "exit_code": job.exit_code,
        "figures": [_picture(content_reader, part) for part in report.figures],
        "displays": _displays(content_reader, report),
        "files": _files(content_reader, report),
    }
    return JobOutcome.model_validate(vars(report) | own)


def _displays(content_reader: ContentReader, report: Report) -> list[ListedDisplay]:
    found: tuple[displays.Display, ...] = ()
    if report.displays:
        with suppress(GoldcageError):  # As for a picture.
            stored = b"".join(content_reader.read(report.displays))
            found = displays.from_stored(stored, [b""] * len(report.figures))
    return [
        ListedDisplay(
            types=list(each),
            text=each.raw.get("text/plain", b"")[:MAX_CAPTION].decode(errors="replace"),
        )
        for each in found[:MAX_LISTED]
    ]


def _files(content_reader: ContentReader, report: Report) -> list[ReturnedFile]:
    # A name decides only which files are looked into first.
    ranked = sorted(report.files, key=lambda name: not name.lower().endswith(_LIKELY_IMAGES))
    pictures = {name: _picture(content_reader, report.files[name]) for name in ranked[:MAX_SNIFFED]}
    return [
        ReturnedFile(name=name, size=part.size, image=pictures.get(name))
        for name, part in sorted(report.files.items())
    ]


def _picture(content_reader: ContentReader, part: Part) -> Picture | None:
    # A store that is away must not hide the rest of the job. Fetching the file says why.
    with suppress(GoldcageError):
        small = part.size <= raster.MAX_BYTES
        if small and (found := raster.sniff(start_of(content_reader, part, raster.HEAD))):
            return Picture(width=found.width, height=found.height)
    return None
