"""The stored forms of a job: its record, its spec and its worker's report.

A later release may add fields and words, which are read as contract/tolerance.py says. It changes
`FORMAT` only when that would be wrong.
"""

from typing import Annotated

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from goldcage_core.contract.action import Kind, Outline
from goldcage_core.contract.job_summary import WebhookState
from goldcage_core.contract.operations import Open, Start, Watch
from goldcage_core.contract.result import Attempt, Cut, EgressDecision, ExceptionInfo, Usage
from goldcage_core.contract.status import Status
from goldcage_core.contract.times import moment, moment_if
from goldcage_core.contract.tolerance import OrUnknown, ReportedRisk, final_if

FORMAT = 2
ALL_IN_REDIS = 1
"""The version of a job that has nothing in the store."""

# Lua cannot tell an empty list from an empty object.
EmptyIsList = BeforeValidator(lambda value: value or [])


class Stored(BaseModel):
    """The base of all that is read from Redis. It is frozen, and ignores unknown fields."""

    model_config = ConfigDict(frozen=True, defer_build=True)


class Part(Stored):
    """A file, in pieces under the hash fields `SLOT:0`, `SLOT:1` and so on."""

    slot: int
    size: int
    sha256: str


class StoredFiles(Stored):
    """The files that are in the store instead, each under `folder` and its slot."""

    folder: str
    slots: list[int]


class StoredLog(Stored):
    """Whole pieces of a log that are in the store. They belong at offset `at` of Redis's part."""

    at: int
    folder: str
    pieces: list[str]
    """Their digests."""


class ProcessSpec(Stored):
    """What a process asks for besides its action."""

    terminal: tuple[int, int] | None = None
    timed: bool = False
    """Whether it was given a timeout. Without one, it has its profile's ceiling or none."""


class Spec(Outline):
    """An action with its content stored apart. An unknown option is refused, never ignored."""

    source: Part
    stdin: Part | None = None
    files: dict[str, Part] = Field(default_factory=dict)
    process: ProcessSpec | None = None
    """It is here so that the digest covers it, and no earlier worker could run the action."""


class Report(Stored):
    """What a worker saw of an attempt."""

    limit: str | None = None
    truncated: bool = False
    cuts: dict[str, Cut] = Field(default_factory=dict)
    files: dict[str, Part] = Field(default_factory=dict)
    stored: StoredFiles | None = None
    file_modes: dict[str, str] = Field(default_factory=dict)
    file_errors: dict[str, str] = Field(default_factory=dict)
    skipped_files: list[str] = Field(default_factory=list)
    image: str | None = None
    egress: list[EgressDecision] = Field(default_factory=list)
    shared_kernel: bool = False
    start: float = 0
    run: float = 0
    collect: float = 0
    suspended: float = 0
    usage: Usage = Usage()
    value: str | None = None
    figures: list[Part] = Field(default_factory=list)
    figures_dropped: int = 0
    displays: Part | None = None
    """All of them, as `contract.displays` stores them."""
    displays_dropped: int = 0
    value_display: int | None = None
    exception: ExceptionInfo | None = None
    variables_lost: bool = False


class Delivery(Stored):
    """How a job's webhook stands."""

    state: WebhookState
    tries: int = 0
    at: int | None = None
    error: str | None = None


class Used(Stored):
    """The running totals of an attempt or a session, in whole numbers (_usage.lua)."""

    cpu_us: int = 0
    peak_bytes: int = 0
    memory_mb_ms: int = 0
    session_ms: int = 0
    egress_bytes: int = 0
    stored_bytes: int = 0

    def totals(self) -> dict[str, int]:
        """Gives it as the scripts take it."""
        return {name: total for name, total in vars(self).items() if total}

    def usage(self) -> Usage:
        return Usage(
            cpu_seconds=self.cpu_us / 1e6,
            peak_memory_bytes=self.peak_bytes,
            memory_mb_seconds=self.memory_mb_ms / 1000,
            session_seconds=self.session_ms / 1000,
            egress_bytes=self.egress_bytes,
            stored_bytes=self.stored_bytes,
        )


class StoredAttempt(Stored):
    """An attempt, as its job's record holds it."""

    worker: str
    runtime: str
    ready: int
    claimed: int
    began: int | None = None
    ended: int | None = None
    ending: Annotated[Status, final_if("ended")]
    exit_code: int | None = None
    error: str | None = None
    used: Used | None = None


class Record(Stored):
    """The truth about a job. Times are milliseconds on Redis's clock."""

    version: int
    id: str
    finished: int | None = None
    state: Annotated[Status, final_if("finished")]
    tenant: str
    risk: ReportedRisk
    queue: str
    kind: Annotated[Kind, OrUnknown]
    digest: str
    """Of the action: its options, and the digests of its content."""
    memory_mb: int
    reasons: list[str]
    lowered_limits: dict[str, float] = Field(default_factory=dict)
    labels: dict[str, str]
    trace: dict[str, str]
    attempts: Annotated[list[StoredAttempt], EmptyIsList]
    created: int
    ready: int
    deadline: int | None = None
    expires: int | None = None
    key: str | None = None
    error: str | None = None
    mapped: bool = False
    """Whether it is one of a batch's."""
    share: str | None = None
    """The batch whose actions may share a kernel with this one."""
    output_room: int | None = None
    """The `max_output` that it would like in place of the default. The worker may give less."""
    input_bytes: int = 0
    """What its submission added to its tenant's `stored_bytes`."""
    dead: bool = False
    parent: str | None = None
    """The job that an operator retried to make this one."""
    child: str | None = None
    stored_inputs: StoredFiles | None = None
    stored_log: StoredLog | None = None
    session: str | None = None
    """The session that it is a step of, or that it opens."""
    op: str | None = None
    """The name of the operation that a session's job stands for (contract/operation_jobs.py)."""
    terminal: tuple[int, int] | None = None
    """The columns and rows of the terminal that a process starts with."""
    pid: int | None = None
    """A process's, in its sandbox, once it has begun."""
    snapshot: str | None = None
    """The id of the snapshot that it starts from. For a resume, that is the saved state."""
    resumes: bool = False
    """Whether it opens again a session that is paused. Such a job is the fleet's own."""
    carried: bool = False
    """Whether it runs already in its session's saved state, so that a worker only adopts it."""
    carried_key: str | None = None
    """The key by which the sandbox knows it, if that is a copy's and the key its parent's."""
    held: bool = False
    """Whether it is a step whose turn has not come."""
    aside: str | None = None
    """What it lacked when a worker last looked at it (jobs/aside.py, content/room.py)."""
    postponed: str | None = None
    """Why the last worker gave it back, such as a store that does not answer."""
    webhook: str | None = Field(default=None, repr=False)
    delivery: Delivery | None = None

    @property
    def opens_session(self) -> bool:
        return self.op == Open.name

    @property
    def task_key(self) -> str:
        """The key by which its sandbox knows it."""
        return self.carried_key or self.id

    @property
    def is_process(self) -> bool:
        """Whether it runs beside its session's steps, as a watch does too."""
        return self.op in (Start.name, Watch.name)

    @property
    def trace_id(self) -> str:
        return self.trace["traceparent"].split("-")[1]

    @property
    def exit_code(self) -> int | None:
        """The last attempt's exit code, if the job ended as that did."""
        last = self.attempts[-1] if self.attempts else None
        return last.exit_code if last and last.ending == self.state else None

    def history(self) -> list[Attempt]:
        return [
            Attempt(
                number=number,
                worker=each.worker,
                ending=each.ending,
                claimed_at=moment(each.claimed),
                began_at=moment_if(each.began),
                ended_at=moment_if(each.ended),
                exit_code=each.exit_code,
                error=each.error,
                usage=each.used.usage() if each.used else Usage(),
            )
            for number, each in enumerate(self.attempts, 1)
        ]
