"""Reads a job: where it stands, its log and its result."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from goldcage_core.contract import displays, tolerance
from goldcage_core.contract.ids import checked, not_found
from goldcage_core.contract.result import STREAMS, Files, Result, Stream, Timings
from goldcage_core.contract.status import Risk, Status
from goldcage_core.contract.tolerance import ReportedRisk
from goldcage_core.errors import GoldcageError
from goldcage_core.ledger.content.archive import Archive
from goldcage_core.ledger.content.log import LogReader
from goldcage_core.ledger.content.overflow import fetch
from goldcage_core.ledger.content.reader import PIECE, ContentReader
from goldcage_core.ledger.content.room import why_starved
from goldcage_core.ledger.jobs.aside import why_aside
from goldcage_core.ledger.jobs.queues import no_pool
from goldcage_core.ledger.records import FORMAT, Record, Report, Stored
from goldcage_core.ledger.redis.connection import RedisConnection, pairs
from goldcage_core.ledger.stubs import STUB_FORMAT, Stub
from goldcage_core.patience import patience as store_patience


def unserved(risk: Risk, queue: str, pool: int) -> str | None:
    """Says why a queue's jobs wait, if its pool has no worker."""
    return None if pool else no_pool(risk, queue)


class Standing(Stored):
    """A job's record, and what surrounds it while it is unfinished."""

    job: Record
    now: int
    pool: int = 0
    paused: bool = False
    depth: int = 0
    log_size: int = 0
    session_paused: bool = False
    resume: "Standing | None" = None
    """How the resume stands that its session waits for."""
    postponed: str | None = None
    """Why the last worker that tried could not resume its session."""

    @property
    def no_pool(self) -> str | None:
        """Why it waits, if it is queued and no worker serves its queue."""
        if self.resume:
            return self.resume.no_pool
        job = self.job
        return unserved(job.risk, job.queue, self.pool) if job.state == Status.QUEUED else None

    @property
    def expires_in(self) -> float | None:
        """Seconds until its queue deadline, if it is queued and has one."""
        job = self.job
        return (
            (job.deadline - self.now) / 1000
            if job.deadline and job.state == Status.QUEUED
            else None
        )

    def waiting_for(self) -> str:
        """Says why the job has no result yet."""
        job = self.job
        if not job.state.known:
            return f"it is {job.state}"
        if job.state == Status.RUNNING:
            return f"it is running on worker {job.attempts[-1].worker}"
        if job.postponed and not self.paused:
            return f"its last worker gave it back, and it will be tried again: {job.postponed}"
        if not self.pool:
            return no_pool(job.risk, job.queue)
        if self.paused:
            return f"the {job.risk} queue is paused; `goldcage queues resume {job.risk}` resumes it"
        if self.resume:
            cause = self.resume.no_pool or self.postponed or self.resume.waiting_for()
            return f"its session is waiting to resume: {cause}"
        if self.session_paused:
            return "its session is paused, and any call on that resumes it"
        if job.held:
            return "it is waiting for its session to open, or for an earlier step to finish"
        if job.ready > self.now:
            what = "its next attempt" if job.attempts else "its delayed start"
            return f"{what} is due in {(job.ready - self.now) / 1000:.1f} s"
        if why := why_starved(job.aside) or why_aside(job):
            return why
        if job.session and job.op != "open":
            return "it is waiting for the worker that holds its session"
        return f"it is waiting for a free {job.risk} worker, with {self.depth:,} queued"


@dataclass(frozen=True)
class Recorded:
    """A finished job's result, with the record and the report that it was made from."""

    result: Result
    complete: bool
    """Whether the result holds its files itself, and no longer needs the job."""
    job: Record
    report: Report
    unread: int = 0
    """The size of its log, if `stdout` and `stderr` were left there for being long."""


class LogPage(Stored):
    """One read of a job's log, and how the job stood at that moment."""

    state: Status
    attempt: int
    more: bool
    finished: bool
    risk: ReportedRisk
    queue: str
    pool: int
    deadline_in: int | None = None
    data: bytes


class Results:
    """Reads jobs' records, logs and results."""

    def __init__(self, connection: RedisConnection) -> None:
        self._connection = connection

    def standing(self, job_id: str) -> Standing:
        """Reads a job's record, without its content."""
        (answer,) = self._connection.script("read", id=checked(job_id))
        if archive := self._archive(job_id, answer):
            answer["job"] = archive.record
        return Standing.model_validate(answer)

    def stub(self, job_id: str) -> Stub:
        """Reads as much of a job's record as needs no store."""
        (answer,) = self._connection.script("read", id=checked(job_id))
        _check(job_id, answer)
        return Stub.model_validate(answer["job"])

    def unfinished(self, job_id: str) -> Record | None:
        """Reads a job's record unless it has finished, and so never from the store."""
        (answer,) = self._connection.script("read", id=checked(job_id))
        job = _check(job_id, answer)
        return None if job.get("finished") else Record.model_validate(job)

    def delivered(self, job_id: str) -> None:
        """Drops the file that a job read from its session, as its caller has it."""
        with suppress(GoldcageError):  # Then it expires.
            self._connection.script("delivered", id=checked(job_id), patience=0)

    def read(
        self,
        job_id: str,
        channel: str | None = None,
        patience: float | None = None,
        *,
        whole: bool = True,
        replicated: bool = True,
    ) -> Recorded | Standing:
        """Reads the result, or else where the job stands; `channel` is woken when that changes.

        Unless `whole`, output of more than a piece is left `unread`. Unless `replicated`, a
        failover may yet undo the result, so it is only for describing the job.
        """
        ask = partial(
            self._connection.script, "read", id=checked(job_id), channel=channel, patience=patience
        )
        waits = replicated and self._connection.settings.replicas
        answer, *content = ask(content=not waits)
        if waits and _check(job_id, answer).get("finished"):
            # A failover must not undo a result that was given, or the job could get another.
            answer, *content = ask(content=True, replicated=True)
        if _check(job_id, answer).get("finished"):
            with store_patience(patience):
                return self._finished(job_id, answer, content, whole)
        return Standing.model_validate(answer)

    def read_ahead(
        self, job_ids: Sequence[str], *, whole: bool = True
    ) -> dict[str, Callable[[], Recorded]]:
        """Fetches those that are finished, in one round trip. Large output waits for the call."""
        calls = [({"id": each, "content": True}, ()) for each in job_ids]
        replies = self._connection.scripts("read", calls, patience=0, replicated=True)
        return {
            job_id: partial(self._finished, job_id, answer, content, whole)
            for job_id, (answer, *content) in zip(job_ids, replies, strict=True)
            if answer and answer["job"].get("finished")
        }

    def _archive(self, job_id: str, answer: Any) -> Archive | None:
        job = _check(job_id, answer)
        return Archive(self._connection, job) if "archived" in job else None

    def _finished(self, job_id: str, answer: Any, content: list[Any], whole: bool) -> Recorded:
        if archive := self._archive(job_id, answer):
            answer = answer | {"job": archive.record, "log_size": archive.log_size}
            out = archive.at_hand("out") or {"report": archive.member("out:report") or b""}
            head = archive.log(0, PIECE)
        else:
            head, out = content[0], pairs(content[1])
        standing = Standing.model_validate(answer)
        report = Report.model_validate_json(out.pop("report", b"") or b"{}")
        stored = standing.job.stored_log
        size = standing.log_size + (len(stored.pieces) * PIECE if stored else 0)
        unread = 0 if whole or size <= PIECE else size
        pages = [list(LogReader().feed(head))] if len(head) == size else self.log_pages(job_id)
        streams = _streams(() if unread else pages)
        # A result is kept for long, so it finds the archive again if it needs it.
        content_reader = ContentReader(self._connection, job_id, "out", out, report.stored)
        files = Files(
            {name: partial(content_reader.read, part) for name, part in report.files.items()}
        )
        complete = bool(out) or not any(part.size for part in report.files.values())
        figures = tuple(b"".join(content_reader.read(part)) for part in report.figures)
        shown = b"".join(content_reader.read(report.displays)) if report.displays else b""
        result = _result(standing.job, report, files, figures, shown, *streams)
        return Recorded(result, complete and not report.stored, standing.job, report, unread)

    def log(
        self, job_id: str, attempt: int, offset: int, channel: str | None, patience: float | None
    ) -> LogPage:
        """Reads a piece of the log from `offset`, or from its start if `attempt` is over."""
        answer, *data = self._connection.script(
            "read_log",
            id=checked(job_id),
            attempt=attempt,
            offset=offset,
            limit=PIECE,
            channel=channel,
            patience=patience,
        )
        if not answer:
            raise not_found(job_id)
        if "job" in answer and (archive := self._archive(job_id, answer)):
            with store_patience(patience):
                answer, *data = _archived_page(archive, attempt, offset)
        if piece := answer.pop("stored", None):
            data = [b"".join(fetch(self._connection, job_id, piece["key"], piece["sha256"]))]
        answer["state"] = tolerance.status(answer["state"], finished=answer["finished"])
        return LogPage(**answer, data=data[0])

    def log_pages(self, job_id: str) -> Iterator[list[tuple[Stream, bytes]]]:
        """Gives the entries that a job's log holds, a read at a time."""
        reader, attempt, more = LogReader(), 0, True
        while more:
            page = self.log(job_id, attempt, reader.offset, None, None)
            if attempt and page.attempt != attempt:
                raise GoldcageError("the job began another attempt")
            attempt, more = page.attempt, page.more
            yield list(reader.feed(page.data))


def _archived_page(archive: Archive, attempt: int, offset: int) -> tuple[dict[str, Any], bytes]:
    """Gives what scripts/read_log.lua would have, before the job was archived."""
    job = archive.record
    logged = job.get("logged", 0)
    offset = offset if logged == attempt else 0
    stored = job.get("stored_log") or {"at": archive.log_size, "pieces": ()}
    away, data, piece = len(stored["pieces"]) * PIECE, b"", None
    if offset < stored["at"]:
        data = archive.log(offset, stored["at"])
    elif offset < stored["at"] + away:
        number = (offset - stored["at"]) // PIECE
        piece = {"key": f"{stored['folder']}log-{number}", "sha256": stored["pieces"][number]}
    else:
        data = archive.log(offset - away, archive.log_size)
    more = offset + (PIECE if piece else len(data)) < archive.log_size + away
    page = {"attempt": logged, "stored": piece, "more": more, "finished": True, "pool": 0}
    return page | {name: job[name] for name in ("state", "risk", "queue")}, data


def _streams(pages: Iterable[list[tuple[Stream, bytes]]]) -> list[bytes]:
    streams = {stream: bytearray() for stream in STREAMS}
    for entries in pages:
        for stream, content in entries:
            streams[stream] += content
    return [bytes(streams[stream]) for stream in STREAMS]


def _check(job_id: str, answer: dict[str, dict[str, Any]]) -> dict[str, Any]:
    """Gives the record in a script's answer, if there is one that this release can read."""
    if not answer:
        raise not_found(job_id)
    if answer["job"]["version"] > (STUB_FORMAT if "archived" in answer["job"] else FORMAT):
        raise GoldcageError(f"job {job_id} was made by a newer Goldcage; upgrade this one")
    return answer["job"]


def _result(
    job: Record,
    report: Report,
    files: Files,
    figures: tuple[bytes, ...],
    shown: bytes,
    stdout: bytes,
    stderr: bytes,
) -> Result:
    finished = job.finished or job.created
    last = job.attempts[-1] if job.attempts else None
    return Result(
        job_id=job.id,
        key=job.key,
        status=job.state,
        exit_code=job.exit_code,
        stdout=stdout,
        stderr=stderr,
        truncated=report.truncated,
        cuts=report.cuts,
        files=files,
        file_modes=report.file_modes,
        file_errors=report.file_errors,
        skipped_files=report.skipped_files,
        error=job.error,
        risk=job.risk,
        reasons=job.reasons,
        lowered_limits=job.lowered_limits,
        runtime=last.runtime if last else None,
        image=report.image,
        egress=report.egress,
        shared_kernel=report.shared_kernel,
        attempts=job.history(),
        timings=Timings(
            queued=max(0, last.claimed - last.ready if last else finished - job.ready) / 1000,
            start=report.start,
            run=report.run,
            collect=report.collect,
            total=(finished - job.created) / 1000,
            suspended=report.suspended,
        ),
        usage=report.usage,
        trace_id=job.trace_id,
        labels=job.labels,
        session=job.session,
        value=report.value,
        figures=figures,
        figures_dropped=report.figures_dropped,
        displays=displays.from_stored(shown, figures),
        displays_dropped=max(report.displays_dropped, report.figures_dropped),
        value_display=report.value_display,
        exception=report.exception,
        variables_lost=report.variables_lost,
        limit=(report.limit or "wall") if job.state == Status.TIMED_OUT else None,
    )
