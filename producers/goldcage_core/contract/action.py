"""The action: what to run, with what, within which limits."""

from collections.abc import Mapping, Sequence
from pathlib import Path, PurePath, PurePosixPath
from typing import Annotated, Any, Literal, Self, TypedDict, Unpack

from pydantic import (
    ConfigDict,
    Field,
    PlainValidator,
    ValidationError,
    field_validator,
    model_validator,
)
from pydantic_core.core_schema import ValidatorFunctionWrapHandler

from goldcage_core.contract.content import Streamed, whole, whole_or_streamed
from goldcage_core.contract.json_bytes import to_content
from goldcage_core.contract.options import (
    MAX_FILE_BYTES,
    MAX_FILES,
    Arguments,
    Name,
    Options,
    RelativePath,
)
from goldcage_core.errors import InvalidAction
from goldcage_core.explain import explain, nearest, quote

Kind = Literal["python", "shell", "command", "wasm"]
KINDS = ("python", "shell", "command", "wasm")
OPTIONS = (*Options.model_fields, "stdin", "files")


class ActionOptions(TypedDict, total=False):
    """The keywords of each constructor; docs/reference.md says what they mean."""

    risk: str | None
    timeout: float
    cpu_timeout: float | None
    memory_mb: int
    cpus: float
    disk_mb: int
    max_processes: int
    user: str | int
    cwd: str | PurePath
    max_output: int
    args: Sequence[str]
    stdin: bytes | str | Path | None
    env: Mapping[str, str]
    files: Mapping[str, bytes | str | Path]
    outputs: Sequence[str]
    image: str
    profile: str | None
    retries: int
    retry_on: Sequence[str]
    key: str | None
    keep: float
    labels: Mapping[str, str] | Sequence[str]
    delay: float
    queue_timeout: float | None
    webhook: str | None


_Script = Annotated[bytes, PlainValidator(whole)]
_Content = Annotated[bytes | Streamed, PlainValidator(whole_or_streamed)]


class Outline(Options):
    """An action without its content. The policy judges this, whether it is stored or not."""

    kind: Kind
    argv: tuple[str, ...] = ()
    module: str | None = None


class Action(Outline):
    """Something to run. Build one with `python`, `shell`, `command`, `wasm` or `from_json`."""

    model_config = ConfigDict(arbitrary_types_allowed=True)

    source: _Script = Field(default=b"", repr=False)
    argv: Arguments = Field(default=(), max_length=10_000, repr=False)
    module: Name | None = None
    stdin: _Content | None = Field(default=None, repr=False)
    files: dict[RelativePath, _Content] = Field(default={}, max_length=MAX_FILES, repr=False)

    def __init__(self, **fields: Any) -> None:
        try:
            super().__init__(**fields)
        except ValidationError as error:
            where, fault = explain(error, OPTIONS)
            raise InvalidAction(fault, field=where) from None

    __init__.__pydantic_base_init__ = True  # type: ignore[attr-defined]  # Not for validation.

    def model_copy(self, *, update: Mapping[str, Any] | None = None, deep: bool = False) -> Self:
        """Copies the action. Unlike pydantic's own method, it checks what it changes."""
        given = {name: getattr(self, name) for name in self.model_fields_set}
        return type(self)(**{**given, **(update or {})})

    @classmethod
    def python(cls, code: str | bytes, **options: Unpack[ActionOptions]) -> Self:
        """A Python script, run by the image's interpreter."""
        return cls._from_keywords("python", code, options)

    @classmethod
    def shell(cls, script: str | bytes, **options: Unpack[ActionOptions]) -> Self:
        """A bash script."""
        return cls._from_keywords("shell", script, options)

    @classmethod
    def command(cls, argv: Sequence[str], **options: Unpack[ActionOptions]) -> Self:
        """A program and its arguments, with no shell between."""
        return cls._from_keywords("command", argv, options)

    @classmethod
    def wasm(cls, module: bytes | str, **options: Unpack[ActionOptions]) -> Self:
        """A WASI module: its bytes, or the name that it is registered under."""
        return cls._from_keywords("wasm", module, options)

    @classmethod
    def from_json(cls, value: object) -> Self:
        """The action that a decoded JSON object describes."""
        if not isinstance(value, Mapping):
            raise InvalidAction('an action is a JSON object, such as {"python": "print(1)"}')
        options: dict[str, Any] = {}
        for name, option in value.items():
            folded = str(name).strip().lower()
            if folded not in (*KINDS, *OPTIONS):
                raise InvalidAction(_unknown(name, (*KINDS, *OPTIONS)))
            if folded in options:
                raise InvalidAction("given twice, in different letter case", field=folded)
            options[folded] = option
        kinds = [kind for kind in KINDS if options.get(kind) is not None]
        if len(kinds) != 1:
            found = " and ".join(kinds) or "none"
            raise InvalidAction(f"give exactly one of {', '.join(KINDS)}; found {found}")
        rest = {name: option for name, option in options.items() if name not in KINDS}
        return cls._build(kinds[0], options[kinds[0]], rest)

    def to_json(self) -> dict[str, Any]:
        """The object that `from_json` reads back. It holds the options that were given."""
        what: object = to_content(self.source)
        if self.kind == "command":
            what = list(self.argv)
        elif self.kind == "wasm":
            what = self.module or to_content(self.source, text=False)
        options = self.given_json()
        if self.stdin is not None:
            options["stdin"] = to_content(bytes(self.stdin))
        if self.files:
            options["files"] = {name: to_content(bytes(data)) for name, data in self.files.items()}
        return {self.kind: what, **options}

    @classmethod
    def _from_keywords(cls, kind: str, what: object, options: Mapping[str, object]) -> Self:
        action = cls._build(kind, what, options)
        # Not asked of JSON, whose writer may have left out a `retries` of 0.
        if action.gives("retry_on") and action.retry_on and not action.gives("retries"):
            raise InvalidAction("nothing is retried by default; give retries too", field="retry_on")
        return action

    @classmethod
    def _build(cls, kind: str, what: object, options: Mapping[str, object]) -> Self:
        for name in options:
            if name not in OPTIONS:
                raise InvalidAction(_unknown(name, OPTIONS))
        field = "source"
        if kind == "command":
            field = "argv"
        elif kind == "wasm" and isinstance(what, str):
            field = "module"
        given = {name: value for name, value in options.items() if value is not None}
        try:
            return cls.model_validate({"kind": kind, field: what, **given})
        except ValidationError as error:
            where, fault = explain(error, OPTIONS)
            if where.partition(".")[0] == field:
                where = kind + where.removeprefix(field)
            raise InvalidAction(fault, field=where) from None

    @field_validator("files", mode="wrap")
    @classmethod
    def _distinct(cls, given: Any, handler: ValidatorFunctionWrapHandler) -> dict[str, Any]:
        files: dict[str, Any] = handler(given)
        if len(files) < len(given):
            raise ValueError("two names spell the same path; keep one")
        for name in files:
            for folder in map(str, PurePosixPath(name).parents):
                if folder in files:
                    raise ValueError(f"{quote(folder)} is both a file and a folder; rename one")
        return files

    @model_validator(mode="after")
    def _whole(self) -> Self:
        if self.kind == "command" and not (self.argv and self.argv[0]):
            raise ValueError("command: name the program to run, as in ['ls', '-l']")
        if self.module == "base":
            raise ValueError("wasm: 'base' is the image for processes; name a registered module")
        if len(self.source) > MAX_FILE_BYTES:
            raise ValueError(f"{self.kind}: is too large; a script or module may hold 64 MiB")
        return self

    def _command_line(self) -> tuple[str, ...]:
        return (*self.argv, *super()._command_line())


def an_action(action: Action) -> Action:
    if not isinstance(action, Action):
        raise InvalidAction(
            f"expected an Action, such as Action.python(code), not {type(action).__name__}"
        )
    return action


def _unknown(name: object, known: Sequence[str]) -> str:
    return f"{quote(name)} is not an option; {nearest(name, known)}"
