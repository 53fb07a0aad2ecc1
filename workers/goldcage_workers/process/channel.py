"""What a worker's parent process and each of its children say to each other."""

from dataclasses import dataclass
from typing import Literal

from goldcage_core.config.settings import Settings
from goldcage_workers.settings import WorkerSettings

Topic = Literal["health", "readiness", "metrics"]


@dataclass(frozen=True)
class Start:
    """The parent's first words: who the child is, and its part of the worker's settings."""

    id: str
    settings: Settings
    options: WorkerSettings
    on_aws: bool
    advises: bool
    """Whether it logs advice about the host, which one child does for all."""


@dataclass(frozen=True)
class Stop:
    """Stands for one signal to the parent."""


@dataclass(frozen=True)
class Leave:
    """A notice from AWS. A Spot host's has a deadline, on the monotonic clock."""

    deadline: float


@dataclass(frozen=True)
class Question:
    """Asks for one of the things that the worker's port serves."""

    topic: Topic


@dataclass(frozen=True)
class Answer:
    """The child's reply to a question."""

    topic: Topic
    content: object


@dataclass(frozen=True)
class Standing:
    """How the child stands. It says so once it serves, and at each change."""

    runtime: str
    busy: bool
    broken: bool


@dataclass(frozen=True)
class Failed:
    """Why the child cannot serve."""

    cause: str
    by_the_host: bool
