"""An action's options and their limits."""

import posixpath
import re
from collections.abc import Mapping
from pathlib import PurePath
from typing import Annotated, Any, Self
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    field_validator,
    model_validator,
)

from goldcage_core.contract.status import Risk, Status
from goldcage_core.explain import AnyCase, fold, nearest, quote

MIB = 1 << 20
DAY = 86_400
MAX_FILE_BYTES = 64 * MIB
MAX_OUTPUT_BYTES = 64 * MIB
MAX_STORED_BYTES = 5 * 1024 * MIB
MAX_FILES = 1000
MAX_ARGUMENT_BYTES = 128 * 1024 - 1  # Linux's limit on one argument or variable
MAX_URL = 2048
MAX_PROCESSES = 4096
USUAL_PROCESSES = 1024
USUAL_USER = "sandbox"
USUAL_CWD = "/work"
SHAPE = ("memory_mb", "cpus", "disk_mb")
"""The limits that are fixed when a sandbox starts. They are all that a session has."""
RETRIABLE = (Status.FAILED, Status.TIMED_OUT, Status.OUT_OF_MEMORY, Status.LOST, Status.ERROR)

_SEVERAL = (list, tuple, set, frozenset)
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.@+-]{0,127}")
_ACCOUNT = r"[A-Za-z0-9_][A-Za-z0-9_.@$-]{0,63}"
_USER = re.compile(rf"{_ACCOUNT}(:{_ACCOUNT})?")


def check_name(name: str) -> str:
    """Holds the name of a tenant, batch, image or profile to what is safe in a key or a path."""
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        raise ValueError(
            f"{quote(name)} is not a valid name; use up to 128 letters, digits and _.@+-, "
            "starting with a letter or digit"
        )
    return name


def _relative_path(path: str) -> str:
    parts = [part for part in path.split("/") if part not in ("", ".")]
    if path.startswith("/") or ".." in parts or not parts or "\0" in path:
        raise ValueError(
            f"{quote(path)} is not a path inside the working directory; "
            "use a relative one without '..', such as 'data/in.csv'"
        )
    if len(path.encode()) > 1024 or any(len(part.encode()) > 255 for part in parts):
        raise ValueError(f"{quote(path)} is too long; the limit is 1024 bytes, and 255 a part")
    return "/".join(parts)


def _user(user: str) -> str:
    if not _USER.fullmatch(user):
        raise ValueError(
            f"{quote(user)} is not a user; give a name or a number, such as 'root' or '1000:1000'"
        )
    return user


def _folder(path: str) -> str:
    if not path or len(_argument(path).encode()) > 1024:
        raise ValueError("must be the path of a folder, of 1024 bytes at most, such as '/app'")
    return posixpath.normpath(path).replace("//", "/")


def within(folder: str, cwd: str) -> str:
    """Gives the absolute path of a `cwd`, which may be relative to `folder`."""
    return posixpath.normpath(posixpath.join(folder, cwd))


def _spelled(value: object) -> object:
    return str(value) if isinstance(value, PurePath) else value


def _output(path: str) -> str:
    whole = path.startswith(".") and set(path.split("/")) <= {"", "."}
    return "." if whole else _relative_path(path)


def _argument(text: str) -> str:
    if "\0" in text:
        raise ValueError("holds a NUL character, which no process can be given")
    if any("\ud800" <= each <= "\udfff" for each in ("" if text.isascii() else text)):
        raise ValueError("is not valid UTF-8; send such bytes as a file or on stdin")
    if len(text.encode()) > MAX_ARGUMENT_BYTES:
        raise ValueError("is longer than Linux's 128 KiB; send it as a file or on stdin")
    return text


def destination(url: str) -> tuple[str, int]:
    """A webhook's host and port. Errors never quote the URL, which may hold a token."""
    if len(url) > MAX_URL:
        raise ValueError(f"is too long; the limit is {MAX_URL} characters")
    # Parsers disagree about these, and the policy must judge the host that is dialled.
    if not re.fullmatch(r"[!-\[\]-~]*", url):
        raise ValueError("holds a space, a backslash or a character outside ASCII; encode it")
    try:
        parts = urlsplit(url)
        host, port = parts.hostname, parts.port
    except ValueError:
        host = port = None
    if not host or port == 0 or parts.scheme not in ("http", "https"):
        raise ValueError("must be a URL, such as https://api.example.com/hooks")
    if "@" in parts.netloc:
        raise ValueError("must not hold a user or password; check the webhook's signature instead")
    return host, port or (443 if parts.scheme == "https" else 80)


def _webhook(url: str) -> str:
    destination(url := url.strip())
    return url


def _not_a_flag(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError(f"must be a number, not {value}")
    return value


def _listed(value: object) -> object:
    if isinstance(value, str | bytes):
        raise ValueError("must be a list, not one string; put it in brackets")
    return value


def empty_table(**limits: Any) -> Any:
    """Declares a field that defaults to `{}`, which pydantic would otherwise copy deeply."""
    return Field(default_factory=dict, json_schema_extra={"default": {}}, **limits)


Name = Annotated[str, AfterValidator(check_name)]
RelativePath = Annotated[str, AfterValidator(_relative_path)]
Arguments = Annotated[
    tuple[Annotated[str, AfterValidator(_argument)], ...], BeforeValidator(_listed)
]
User = Annotated[str, AfterValidator(_user)]
Folder = Annotated[str, BeforeValidator(_spelled), AfterValidator(_folder)]
AnyCaseRisk = Annotated[Risk, AnyCase]
Whole = Annotated[int, BeforeValidator(_not_a_flag)]
Number = Annotated[float, BeforeValidator(_not_a_flag)]
_Output = Annotated[str, AfterValidator(_output)]
_Tag = Annotated[str, Field(max_length=256)]


class Options(BaseModel):
    """All that an action says besides its content."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        defer_build=True,
    )

    risk: AnyCaseRisk | None = None
    timeout: Number = Field(default=60, ge=0.001, le=DAY)
    cpu_timeout: Number | None = Field(default=None, ge=0.001, le=DAY)
    memory_mb: Whole = Field(default=512, ge=16, le=1024 * 1024)
    cpus: Number = Field(default=1, ge=0.1, le=32)
    disk_mb: Whole = Field(default=1024, ge=1, le=1024 * 1024)
    max_processes: Whole = Field(default=USUAL_PROCESSES, ge=1, le=MAX_PROCESSES)
    user: User = USUAL_USER
    cwd: Folder = USUAL_CWD
    max_output: Whole = Field(default=MIB, ge=0, le=MAX_OUTPUT_BYTES)
    args: Arguments = Field(default=(), max_length=10_000, repr=False)
    env: dict[str, str] = empty_table(max_length=1000, repr=False)
    outputs: Annotated[tuple[_Output, ...], BeforeValidator(_listed)] = Field(
        default=(), max_length=MAX_FILES
    )
    image: Name = "base"
    profile: Name | None = None
    snapshot: Name | None = None
    retries: Whole = Field(default=0, ge=0, le=100)
    retry_on: tuple[Status, ...] = RETRIABLE
    key: str | None = Field(default=None, min_length=1, max_length=256)
    keep: Number = Field(default=DAY, ge=1, le=365 * DAY)
    labels: dict[_Tag, _Tag] = empty_table(max_length=32)
    delay: Number = Field(default=0, ge=0, le=365 * DAY)
    queue_timeout: Number | None = Field(default=None, ge=0.001, le=365 * DAY)
    webhook: Annotated[str, AfterValidator(_webhook)] | None = Field(default=None, repr=False)
    shell_name: Name | None = None
    interpreter_name: Name | None = None

    def gives(self, name: str) -> bool:
        """Whether the option was given. One that was is never replaced, whatever its value."""
        return name in self.model_fields_set

    def given_json(self) -> dict[str, Any]:
        """The options that were given, as JSON has them."""
        given = self.model_fields_set & _OPTIONS
        return self.model_dump(mode="json", include=given, exclude_none=True) if given else {}

    @field_validator("retry_on", mode="before")
    @classmethod
    def _endings(cls, value: Any) -> object:
        if not isinstance(value, (str, *_SEVERAL)):
            raise ValueError("must be a list of statuses")
        asked = [fold(ending) for ending in ([value] if isinstance(value, str) else value)]
        for ending in asked:
            if ending not in RETRIABLE:
                raise ValueError(f"{quote(ending)} cannot be retried; {nearest(ending, RETRIABLE)}")
        return tuple(ending for ending in RETRIABLE if ending in asked)

    @field_validator("labels", mode="before")
    @classmethod
    def _bare_tags(cls, value: object) -> object:
        if isinstance(value, _SEVERAL) and all(isinstance(tag, str) for tag in value):
            return dict.fromkeys(value, "")
        return value

    @field_validator("labels", "env")
    @classmethod
    def _pairs(cls, pairs: Mapping[str, str]) -> Mapping[str, str]:
        for name, value in pairs.items():
            if not name or "=" in name:
                raise ValueError(f"{quote(name.partition('=')[0])}: a name must be text without =")
            try:
                _argument(f"{name}={value}")
            except ValueError as error:
                raise ValueError(f"{quote(name)} {error}") from None
        return pairs

    @model_validator(mode="after")
    def _fits_a_command_line(self) -> Self:
        if len("".join(self._command_line()).encode()) > MIB:
            raise ValueError("args and env together exceed 1 MiB; send the data as a file")
        return self

    def _command_line(self) -> tuple[str, ...]:
        return (*self.args, *self.env, *self.env.values())


_OPTIONS = frozenset(Options.model_fields)
