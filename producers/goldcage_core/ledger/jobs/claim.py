"""One attempt's right to a job: begin it, write its output, and finish it."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, Literal

from goldcage_core.contract import build_jobs
from goldcage_core.contract.operation_jobs import OPS, file_operation
from goldcage_core.contract.operations import FileOperation, Start
from goldcage_core.contract.status import Risk, Status
from goldcage_core.ledger.content.packing import StoredContent
from goldcage_core.ledger.content.reader import ContentReader
from goldcage_core.ledger.content.writer import Writer, superseded
from goldcage_core.ledger.images.kept import Keeper
from goldcage_core.ledger.jobs.cohort import Cohort, Hook, no_hook
from goldcage_core.ledger.records import (
    FORMAT,
    EmptyIsList,
    Part,
    Record,
    Report,
    Spec,
    Stored,
    StoredFiles,
    Used,
)
from goldcage_core.ledger.redis.connection import RedisConnection, milliseconds
from goldcage_core.ledger.sessions.copies import CopiedProcess
from goldcage_core.ledger.sessions.records import SessionRecord
from goldcage_core.ledger.snapshots import records as snapshots
from goldcage_core.policy.tenants import Allowance

Verdict = Literal["ok", "cancelled", "stale", "pause", "deadline"]


class OwnImage(Stored):
    """How a tenant's image stood when a job that names it was claimed."""

    image: dict[str, Any] | None = None
    """Its record (images/records.py). None if it is gone, and for a step of a session."""
    bases: Annotated[list[str], EmptyIsList] = []


@dataclass
class Claim:
    """One attempt's right to a job. Every write is fenced by its token."""

    connection: RedisConnection
    job: Record
    token: str
    inputs: ContentReader
    own: OwnImage | None = None
    """None unless the job runs on one of its tenant's own images."""
    snapshot: snapshots.SnapshotRecord | None = None
    """The one that `job.snapshot` names, unless it has been deleted."""
    session: SessionRecord | None = None
    """The session that the job opens or resumes."""
    log_length: int = 0
    """How much of a carried job's log Redis has. What this claim logs comes after that."""
    adoptable: dict[str, str] = field(default_factory=dict)
    """Once it has opened a session: by id, the keys of the carried jobs that will come."""
    cohort: Cohort | None = None
    """The jobs that were claimed with it, if any were."""

    def __post_init__(self) -> None:
        self._writer = Writer(self.connection, self.job.id, self.token)
        if self.log_length:
            self._writer.go_on(self.log_length, self.job.stored_log is not None)

    def through(self, connection: RedisConnection) -> "Claim":
        """Gives the same claim, alone on another connection. Ask before it has written anything."""
        inputs = replace(self.inputs, connection=connection)
        return replace(self, connection=connection, inputs=inputs, cohort=None)

    def spec(self) -> Spec:
        """Reads what the job asks for. Raises ValueError if this release cannot tell all of it."""
        if self.job.version > FORMAT or self.job.op not in (None, build_jobs.OP, *OPS):
            raise ValueError("unknown format")
        return Spec.model_validate_json(self.inputs.at_hand.get("spec") or b"")

    def file_operation(self, spec: Spec) -> FileOperation[Any] | None:
        """Reads the file operation that the job stands for, if any. Raises ValueError."""
        if self.job.op is None or self.job.op == Start.name:
            return None
        stdin = StoredContent(self.inputs, spec.stdin) if spec.stdin else None
        files = {name: StoredContent(self.inputs, part) for name, part in spec.files.items()}
        return file_operation(self.job.op, (*spec.argv, *spec.args), stdin, files)

    def keeper(self, allowance: Allowance) -> Keeper:
        """Gives the way to keep images and a build cache for the job's tenant."""
        return Keeper(self.connection, self.job.id, self.token, self.job.tenant, allowance)

    def begin(self, *, repeatable: bool, pid: int | None = None, if_ok: Hook = no_hook) -> Verdict:
        """Records the beginning. If it shares a run, `if_ok` may be called on another thread."""
        (answer,) = self._script(
            "begin",
            id=self.job.id,
            token=self.token,
            repeatable=repeatable,
            pid=pid,
            if_ok=if_ok,
            replicated=True,
        )
        verdict: Verdict = answer["outcome"]
        return verdict

    def log(self, data: bytes, patience: float | None = None) -> int:
        """Appends at most one piece, and says how much. If this raises, give the same again."""
        return self._writer.log(data, patience)

    def file(self, slot: int, content: Iterable[bytes]) -> Part:
        return self._writer.file(slot, content)

    def carry(
        self, log: bytes = b"", used: Used | None = None, patience: float | None = None
    ) -> None:
        """Gives the rest of the log and the last totals, as the job's session is being let go."""
        rest = self._writer.log_all_but_end(log, patience)
        (answer,) = self.connection.script(
            "carry",
            rest,
            id=self.job.id,
            token=self.token,
            offset=self._writer.logged,
            used=used and used.totals(),
            patience=patience,
        )
        if answer["outcome"] == "stale":
            raise superseded(self.job.id)

    def finish(
        self,
        ending: Status,
        report: Report,
        *,
        began: bool,
        exit_code: int | None = None,
        error: str | None = None,
        excused: bool = False,
        log: bytes = b"",
        move: tuple[Risk, str] | None = None,
        ends_session: str | None = None,
        lifetime: float | None = None,
        used: Used | None = None,
        patience: float | None = None,
        saved: str | None = None,
        session_token: str | None = None,
        pauses: bool = False,
        session_used: Used | None = None,
        again: bool = True,
        memory_lost: str | None = None,
        running: Collection[str] | None = None,
        copied: Sequence[CopiedProcess | Mapping[str, Any]] = (),
        first: Hook = no_hook,
    ) -> Status:
        """Ends the attempt, with the rest of its log, and gives the job's new state.

        An `excused` attempt was lost for a reason that is not the job's, and spends no try.
        `move` sends the job on to that risk and queue, for the reason in `error`.
        `ends_session` is why the job's session is lost with this attempt. A job that opens a
        session does so by succeeding, for `lifetime` seconds at most; heartbeats with this
        claim then renew the session.

        The pending snapshot `saved` becomes the session's saved state, if `session_token` holds
        it. With `pauses` the session is then let go, having used `session_used` on this worker.
        `ends_session` takes a durable session back to that state, and the step is run again if
        a job would be, and `again`.

        An opening says which keys are `running` in its sandbox, or why there is `memory_lost`.
        The session's other carried jobs are lost. Each process that is `copied` gets a job.

        `first` is called before the ending is sent, on any thread, and perhaps again.
        """
        spec = self.inputs.at_hand.get("spec") or b""
        copies = [
            (each if isinstance(each, CopiedProcess) else CopiedProcess(**each)).as_job(spec)
            for each in copied
        ]
        writer = self._writer
        rest = writer.log_all_but_end(log, patience)
        if writer.stored_slots:
            stored = StoredFiles(folder=writer.folder, slots=writer.stored_slots)
            report = report.model_copy(update={"stored": stored})
        (answer,) = self._script(
            "finish",
            report.model_dump_json(exclude_defaults=True),
            rest,
            *(spec for _, spec in copies),
            id=self.job.id,
            token=self.token,
            ending=ending,
            began=began,
            exit_code=exit_code,
            error=error,
            excused=excused or None,
            move=move and {"risk": move[0], "queue": move[1]},
            ends_session=ends_session,
            lifetime=None if lifetime is None else milliseconds(lifetime),
            used=used and used.totals(),
            offset=writer.logged,
            saved=saved,
            session_token=session_token,
            pauses=pauses or None,
            session_used=session_used and session_used.totals(),
            spent=not again or None,
            memory_lost=memory_lost,
            running=None if running is None else dict.fromkeys(running, True),
            copied=[record for record, _ in copies] or None,
            replicated=True,
            max_tries=self.connection.settings.max_tries,
            max_memory=self.connection.settings.max_redis_memory,
            first=first,
            patience=patience,
        )
        if answer["outcome"] == "stale":
            raise superseded(self.job.id)
        self.adoptable = dict(answer["adoptable"])
        return Status(answer["state"])

    def _script(
        self,
        name: str,
        *raw: bytes | str,
        replicated: bool,
        patience: float | None = None,
        first: Hook = no_hook,
        if_ok: Hook = no_hook,
        **args: object,
    ) -> list[Any]:
        if self.cohort and (
            reply := self.cohort.share(name, (args, raw), replicated, first, if_ok)
        ):
            return reply
        first()
        return self.connection.script(name, *raw, replicated=replicated, patience=patience, **args)
