"""The action: what to run, with what, within which limits."""

import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path, PurePath, PurePosixPath
from typing import Annotated, Any, Literal, Self, TypedDict, Unpack

from pydantic import (
    BeforeValidator,
    ConfigDict,
    Field,
    PlainValidator,
    ValidationError,
    field_validator,
    model_validator,
)
from pydantic_core.core_schema import ValidatorFunctionWrapHandler

from goldcage_core.contract.content import Streamed, file_or_folder, whole, whole_or_streamed
from goldcage_core.contract.json_bytes import to_content
from goldcage_core.contract.modes import USUAL_MODE
from goldcage_core.contract.options import (
    MAX_FILE_BYTES,
    MAX_FILES,
    Arguments,
    Name,
    Options,
    RelativePath,
    _listed,
    _Output,
    empty_table,
)
from goldcage_core.errors import InvalidAction
from goldcage_core.explain import explain, nearest, quote

Kind = Literal["python", "shell", "command", "wasm"]
KINDS = ("python", "shell", "command", "wasm")
FILE_OPTIONS = ("modes", "unpack", "output_folders")
OPTIONS = (*Options.model_fields, "stdin", "files", *FILE_OPTIONS)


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
    modes: Mapping[str, str]
    unpack: Sequence[str]
    outputs: Sequence[str]
    output_folders: Sequence[str]
    image: str
    profile: str | None
    snapshot: str | None
    retries: int
    retry_on: Sequence[str]
    key: str | None
    keep: float
    labels: Mapping[str, str] | Sequence[str]
    delay: float
    queue_timeout: float | None
    webhook: str | None
    shell_name: str | None
    interpreter_name: str | None


def _mode(value: object) -> str:
    if not (isinstance(value, str) and re.fullmatch("0?[0-7]{3}", value)):
        raise ValueError(f"{quote(value)} is not a mode; give three digits as text, such as '755'")
    return value[-3:]


_Mode = Annotated[str, BeforeValidator(_mode)]
_Folders = Annotated[tuple[_Output, ...], BeforeValidator(_listed)]
_Script = Annotated[bytes, PlainValidator(whole)]
_Content = Annotated[bytes | Streamed, PlainValidator(whole_or_streamed)]
_Input = Annotated[bytes | Streamed, PlainValidator(file_or_folder)]


class Outline(Options):
    """An action without its content. The policy judges this, whether it is stored or not."""

    kind: Kind
    argv: tuple[str, ...] = ()
    module: str | None = None
    modes: dict[RelativePath, _Mode] = empty_table(max_length=MAX_FILES, repr=False)
    """Of those `files` that are not to have 644."""
    unpack: _Folders = Field(default=(), max_length=MAX_FILES, repr=False)
    """Those `files` that are tar archives, each of which becomes a folder of its name."""
    output_folders: _Folders = Field(default=(), max_length=MAX_FILES)
    """Folders that come back whole, each as a tar archive."""

    @model_validator(mode="after")
    def _suits_its_kind(self) -> Self:
        # A module's agent is the host's root, which should not read a tenant's archive.
        if self.kind == "wasm" and self.unpack:
            raise ValueError("files: a wasm action takes no folder; give its files one by one")
        if self.kind == "wasm" and self.snapshot:
            raise ValueError("snapshot: a snapshot runs Python, shell and commands, but not Wasm")
        if self.shell_name and self.kind != "shell":
            raise ValueError(f"shell_name: a shell runs only shell scripts, not {self.kind}")
        if self.interpreter_name and self.kind != "python":
            raise ValueError(f"interpreter_name: an interpreter runs only Python, not {self.kind}")
        return self


class Action(Outline):
    """Something to run. Build one with `python`, `shell`, `command`, `wasm` or `from_json`."""

    model_config = ConfigDict(arbitrary_types_allowed=True)

    source: _Script = Field(default=b"", repr=False)
    argv: Arguments = Field(default=(), max_length=10_000, repr=False)
    module: Name | None = None
    stdin: _Content | None = Field(default=None, repr=False)
    files: dict[_Output, _Input] = empty_table(max_length=MAX_FILES, repr=False)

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
        if update and isinstance(files := update.get("files"), Mapping):
            kept = {name for name, content in self.files.items() if files.get(name) is content}
            given["modes"] = {name: mode for name, mode in self.modes.items() if name in kept}
            given["unpack"] = [name for name in self.unpack if name in kept]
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
        options |= self.model_dump(mode="json", include={*FILE_OPTIONS}, exclude_defaults=True)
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

    @model_validator(mode="before")
    @classmethod
    def _as_on_disk(cls, given: Any) -> Any:
        """Notes which local paths are folders, and the modes of the others."""
        files = given.get("files") if isinstance(given, dict) else None
        if files is None or not isinstance(files, Mapping):
            return given
        modes, folders = {}, []
        for name, path in files.items():
            if not isinstance(path, os.PathLike):
                continue
            if os.path.isdir(path):
                folders.append(name)
                continue
            with suppress(OSError):  # Reading it will say why.
                # The action may always read and write what it is given.
                if (mode := os.stat(path).st_mode & 0o777 | 0o600) != USUAL_MODE:
                    modes[name] = f"{mode:o}"
        if modes and isinstance(said := given.get("modes", {}), Mapping):
            given = given | {"modes": {**modes, **said}}
        if folders and isinstance(said := given.get("unpack", ()), list | tuple):
            given = given | {"unpack": sorted([*said, *folders], key=str)}
        return given

    @field_validator("files", mode="wrap")
    @classmethod
    def _distinct(cls, given: Any, handler: ValidatorFunctionWrapHandler) -> dict[str, Any]:
        files: dict[str, Any] = handler(given)
        if len(files) < len(given):
            raise ValueError("two names spell the same path; keep one")
        for name in files:
            for folder in map(str, PurePosixPath(name).parents):
                if folder in files and folder != ".":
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
        for option, names in (("modes", self.modes), ("unpack", self.unpack)):
            for name in names:
                if name not in self.files:
                    raise ValueError(f"{option}: {quote(name)} is not one of the files")
        if "." in self.files and "." not in self.unpack:
            raise ValueError("files: '.' is the working directory; only a folder can go there")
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
