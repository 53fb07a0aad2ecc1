"""What a session may ask for."""

from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, Field, StrictBool, ValidationError

from goldcage_core.contract.options import (
    DAY,
    AnyCaseRisk,
    Folder,
    Name,
    Number,
    Options,
    User,
    Whole,
)
from goldcage_core.errors import InvalidAction
from goldcage_core.explain import AnyCase, explain

MAX_LIFETIME = 7 * DAY
OWN = frozenset(("idle", "lifetime", "on_idle", "deadline", "on_deadline", "durable"))
"""The options that no action has."""

OnIdle = Literal["expire", "pause"]


def _as_for_actions(name: str) -> Any:
    return Options.model_fields[name]


class SessionOptions(BaseModel):
    """A session's options. Those that an action has too mean what they do there."""

    model_config = Options.model_config

    risk: AnyCaseRisk | None = None
    image: Name = "base"
    profile: Name | None = None
    memory_mb: Whole = _as_for_actions("memory_mb")
    cpus: Number = _as_for_actions("cpus")
    disk_mb: Whole = _as_for_actions("disk_mb")
    max_processes: Whole = _as_for_actions("max_processes")
    user: User = _as_for_actions("user")
    cwd: Folder = _as_for_actions("cwd")
    env: dict[str, str] = _as_for_actions("env")
    labels: dict[str, str] | list[str] = Field(default={}, max_length=32)
    key: str | None = _as_for_actions("key")
    snapshot: Name | None = None
    """The id or the name of a snapshot, of which the session is a copy."""
    idle: Number = Field(default=600, ge=0.001, le=MAX_LIFETIME)
    """Seconds without an unfinished step after which it expires."""
    lifetime: Number = Field(default=3600, ge=0.001, le=MAX_LIFETIME)
    """Seconds after opening at which it expires, whatever it is doing. Unsaid, at least `idle`."""
    on_idle: Annotated[OnIdle, AnyCase] = "expire"
    """What `idle` does to it. A paused session is kept in the store until a call resumes it."""
    deadline: Number | None = Field(default=None, ge=0, le=MAX_LIFETIME)
    """Seconds after opening at which it expires. Unlike its lifetime, it can be moved later on."""
    on_deadline: Annotated[OnIdle, AnyCase] = "expire"
    """What `deadline` does to it."""
    durable: StrictBool = False
    """Whether it is saved after each step, so that it outlives its worker's death."""

    @classmethod
    def of(cls, **given: object) -> Self:
        """Checks the options, or raises `InvalidAction`. None stands for the default."""
        try:
            made = cls.model_validate(
                {name: each for name, each in given.items() if each is not None}
            )
            Options.model_validate(made.action_options())
        except ValidationError as error:
            field, problem = explain(error, cls.model_fields)
            raise InvalidAction(problem, field=field) from None
        if {"idle", "lifetime"} <= made.model_fields_set and made.idle > made.lifetime:
            raise InvalidAction(
                f"{made.idle:.10g} s is longer than the lifetime of {made.lifetime:.10g} s, "
                "which would end the session first; lower it, or leave lifetime out",
                field="idle",
            )
        return made

    @property
    def saved_for(self) -> str | None:
        """The option that has it saved unasked, if any does."""
        asked = {
            "durable": self.durable,
            "on_idle": self.on_idle == "pause",
            "on_deadline": self.on_deadline == "pause",
        }
        return next((name for name, given in asked.items() if given), None)

    def action_options(self) -> dict[str, Any]:
        """Gives those of the options that were given, and that an action has too."""
        return self.model_dump(exclude=set(OWN), exclude_unset=True)


def checked_deadline(seconds: object) -> float:
    """Gives the seconds back if a deadline may be so far off, or raises `InvalidAction`."""
    if (deadline := SessionOptions.of(deadline=seconds).deadline) is None:
        raise InvalidAction("must be a number of seconds", field="deadline")
    return deadline
