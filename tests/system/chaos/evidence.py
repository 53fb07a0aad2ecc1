"""What a run leaves to judge by."""

from dataclasses import dataclass

from goldcage_core.contract.result import Attempt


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
