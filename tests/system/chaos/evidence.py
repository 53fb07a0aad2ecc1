"""What a run leaves to judge by."""

from dataclasses import dataclass, field

from goldcage_core.contract.result import Attempt
from goldcage_core.contract.session_info import SessionInfo


@dataclass(frozen=True, kw_only=True)
class Order:
    """One action that a caller means to have run."""

    name: str
    repeatable: bool
    """One that is not, unless it is a step, also sends a request to the run's own server."""
    exit_code: int
    seconds: float
    keyed: bool
    step: bool
    large: bool
    """Whether an input and an output of its go through the store."""
    webhook: bool


@dataclass(frozen=True, kw_only=True)
class Answer:
    """What a caller was told of a job."""

    job_id: str
    status: str
    exit_code: int | None
    stdout: str
    file: str | None
    large_file_whole: bool
    session: str | None
    attempts: tuple[Attempt, ...]


@dataclass(frozen=True)
class Harm:
    """A time in which one worker, not Redis, was in trouble. Times are `time.time`'s."""

    pid: int
    fault: str
    start: float
    end: float

    def explains(self, worker, start, end):
        return f"-{self.pid}-" in worker and start <= self.end and self.start <= end


@dataclass(frozen=True, kw_only=True)
class EndedSession:
    """A session as the ledger has it after the run."""

    id: str
    state: str
    worker: str
    opened: float
    ended: float


@dataclass(frozen=True)
class Count:
    """One step of a durable session, and the numbers of all the steps that it found applied."""

    number: int
    status: str
    in_memory: list[int]
    in_file: list[int]
    attempts: tuple[Attempt, ...]
    error: str | None


@dataclass(kw_only=True)
class Counted:
    """A durable session, as its caller saw it."""

    repeatable: bool
    id: str = ""
    steps: list[Count] = field(default_factory=list)
    process_saved: bool = False
    """Whether its process was running after a step that was acknowledged."""
    process_runs: bool = False
    """Whether that still ran at the end."""
    info: SessionInfo | None = None
    """How it stood after its last step."""
    error: str | None = None


@dataclass(kw_only=True)
class Evidence:
    """The accounts of the callers, gVisor's kernel, Redis's journal, the logs and the servers."""

    seconds: float
    faults: dict[str, int]
    harms: list[Harm]
    orders: list[Order]
    answers: dict[str, Answer]
    """By the order's name: what its caller was told."""
    answers_again: dict[str, Answer]
    """The same, asked again at the end."""
    errors: dict[str, str]
    sessions: list[EndedSession]
    durable: list[Counted]
    runs: dict[str, list[str]]
    """By name: the id of each run that gVisor's kernel saw begin."""
    requests: dict[str, list[str]]
    """By name: the id of each run whose request reached the server."""
    writes: dict[str, list[tuple[str, str, int | None]]]
    """By name: the job id, state and time of finishing in each record that Redis journalled."""
    finishes: dict[str, list[str]]
    """By job id: the state that each accepted report left it in, from the workers' logs."""
    audit: dict[str, list[dict]]
    """By job id: its entries in the audit log."""
    webhooks: dict[str, list[str]]
    """By job id: the status in each webhook that the receiver accepted."""
    counted: dict[str, float]
    """The ledger's figures of usage."""
    used: dict[str, float]
    """The same, summed over every job's inputs and attempts, and every session."""
    crashes: list[str]
    leaks: list[str]
