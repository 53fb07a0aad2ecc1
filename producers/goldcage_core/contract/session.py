"""What a session may ask for, and the actions that stand for its opening and its files."""

import os
from typing import Any, Literal, Self

from pydantic import BaseModel, Field, ValidationError

from goldcage_core.contract.action import Action
from goldcage_core.contract.options import DAY, AnyCaseRisk, Name, Number, Options, Whole
from goldcage_core.errors import InvalidAction
from goldcage_core.explain import explain, quote

MAX_LIFETIME = 7 * DAY
MAX_PATH_BYTES = 4095
FILES_KEPT = 3600
"""Seconds that a read, write or listing stays in the ledger. Its content is seldom wanted twice."""


def _as_for_actions(name: str) -> Any:
    return Options.model_fields[name]


class SessionOptions(BaseModel):
    """All but `idle` and `lifetime` mean what they do for an action."""

    model_config = Options.model_config

    risk: AnyCaseRisk | None = None
    image: Name = "base"
    profile: Name | None = None
    memory_mb: Whole = _as_for_actions("memory_mb")
    cpus: Number = _as_for_actions("cpus")
    disk_mb: Whole = _as_for_actions("disk_mb")
    env: dict[str, str] = _as_for_actions("env")
    labels: dict[str, str] | list[str] = Field(default={}, max_length=32)
    key: str | None = _as_for_actions("key")
    idle: Number = Field(default=600, ge=0.001, le=MAX_LIFETIME)
    """Seconds without an unfinished step after which it expires."""
    lifetime: Number = Field(default=3600, ge=0.001, le=MAX_LIFETIME)
    """Seconds after opening at which it expires, whatever it is doing."""

    @classmethod
    def of(cls, **given: object) -> Self:
        """None is the default. Raises `InvalidAction`."""
        try:
            made = cls.model_validate(
                {name: each for name, each in given.items() if each is not None}
            )
        except ValidationError as error:
            field, problem = explain(error, cls.model_fields)
            raise InvalidAction(problem, field=field) from None
        made.opener()
        return made

    def opener(self) -> Action:
        """The action that the policy judges. Its command is never run."""
        spans = (f"--idle={self.idle:.10g}", f"--lifetime={self.lifetime:.10g}")
        options: dict[str, Any] = self.model_dump(exclude={"idle", "lifetime"})
        return Action.command(["session", *spans], **options)


def file_action(
    op: Literal["read", "write", "list"],
    path: str | os.PathLike[str],
    content: Any = None,
    limit: int | None = None,
    **options: Any,
) -> Action:
    """The action that the policy judges: the command `OP PATH [LIMIT]`, with content as input."""
    name = os.fspath(path) if isinstance(path, os.PathLike) else path
    if not isinstance(name, str) or not name or "\0" in name:
        raise InvalidAction(
            f"{quote(name)} is not a path; give text, such as 'data/in.csv'", field="path"
        )
    if len(name.encode(errors="replace")) > MAX_PATH_BYTES:
        raise InvalidAction(f"is too long; the limit is {MAX_PATH_BYTES} bytes", field="path")
    if limit is not None and (type(limit) is not int or not 0 <= limit < 1 << 63):
        raise InvalidAction(f"must be a whole number of bytes, not {quote(limit)}", field="limit")
    argv = [op, name] if limit is None else [op, name, str(limit)]
    try:
        return Action.command(argv, stdin=content, **{"keep": FILES_KEPT, **options})
    except InvalidAction as error:
        where, colon, fault = str(error).partition(":")
        known = {"stdin": "content", "files": "content", "command": "path"}
        raise InvalidAction(known.get(where.partition(".")[0], where) + colon + fault) from None
