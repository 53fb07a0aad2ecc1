"""Settings: flags first, then `GOLDCAGE_*` variables, then one optional TOML file."""

import os
import re
import tomllib
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator

from goldcage_core.config import variables
from goldcage_core.config.text_files import as_text, read_bytes
from goldcage_core.errors import ConfigError
from goldcage_core.explain import AnyCase, explain, nearest, toml_fault

DEFAULT_HOME = Path("/var/lib/goldcage")
DEFAULT_FILE = Path("/etc/goldcage/config.toml")
TABLES = (
    "worker",
    "control",
    "gvisor",
    "firecracker",
    "docker",
    "bubblewrap",
    "wasm",
    "egress",
    "audit",
    "aws",
    "dev",
    "gateway",
    "webhooks",
    "mcp",
    "run_code",
    "e2b",
)


def read_toml(path: Path) -> dict[str, Any]:
    """Reads a TOML file however an editor saved it."""
    raw = read_bytes(path)
    try:
        text = as_text(raw)
        return tomllib.loads(text)
    except UnicodeDecodeError:
        raise ConfigError(f"{path} is not UTF-8; save it as UTF-8") from None
    except ValueError as error:
        _, hint = toml_fault(text, error)
        raise ConfigError(f"{path} is not valid TOML: {error}{hint}") from None
    except RecursionError:
        raise ConfigError(f"{path} is nested too deeply") from None


def lower_keys(table: dict[str, Any]) -> dict[str, Any]:
    """The table with its names in lower case, refusing two that differ only by case."""
    lowered: dict[str, Any] = {}
    for name, value in table.items():
        if name.lower() in lowered:
            raise ConfigError(f"{name!r} is set twice, in different letter case; keep one")
        lowered[name.lower()] = value
    return lowered


class Section(BaseModel):
    """One table of settings. `[table] name` in the file is `GOLDCAGE_TABLE_NAME` outside it."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)
    table: ClassVar[str] = ""

    @classmethod
    def variable(cls, name: str) -> str:
        return "_".join(filter(None, ("goldcage", cls.table, name))).upper()

    @classmethod
    def load(cls, **flags: object) -> Self:
        """Reads the settings. A flag that is None was not given."""
        named = os.environ.get(variables.CONFIG)
        path = Path(named or DEFAULT_FILE)
        found = named or os.path.exists(path)
        values = cls._own_table(path) if found else {}
        origins = {name: f"{name} in {path}" for name in values}
        known = {cls.variable(name): name for name in cls.model_fields}
        flags = {name: flag for name, flag in flags.items() if flag is not None}
        for name, value in variables.read(known, cls.table, TABLES, {*values, *flags}).items():
            values[name], origins[name] = value, cls.variable(name)
        for name, flag in flags.items():
            values[name], origins[name] = flag, name
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            field, fault = explain(error, cls.model_fields)
            raise ConfigError(f"{origins.get(field, field) or 'settings'}: {fault}") from None

    @classmethod
    def _own_table(cls, path: Path) -> dict[str, Any]:
        whole = lower_keys(read_toml(path))
        tables = {name: value for name, value in whole.items() if isinstance(value, dict)}
        for name in tables:
            if name not in TABLES:
                raise ConfigError(f"{path}: unknown table {name!r}; {nearest(name, TABLES)}")
        if cls.table:
            return lower_keys(tables.get(cls.table, {}))
        return {name: value for name, value in whole.items() if name not in tables}


class Settings(Section):
    """What producers, workers and control all need."""

    home: Path = DEFAULT_HOME
    redis_url: str | None = Field(default=None, repr=False)
    url: str | None = Field(default=None, repr=False)
    """A gateway's, for clients that do not reach Redis."""
    key: str | None = Field(default=None, repr=False)
    store: str | None = None
    """`s3://BUCKET/PREFIX` or a shared folder, for large content, images and the audit log."""
    policy: Path | None = None
    log_level: Annotated[Literal["debug", "info", "warning", "error"], AnyCase] = "info"
    redis_patience: float = Field(default=75, ge=0)
    """Seconds that one call outlasts an outage of Redis or the store."""
    replicas: int = Field(default=0, ge=0)
    """Replicas that must acknowledge a submit, and a claim before its action begins."""
    max_queued: int = Field(default=250_000, ge=1)
    """Jobs that may wait for one risk."""
    max_redis_memory: float = Field(default=0.7, gt=0, le=1)
    """The share of Redis's memory past which new jobs are refused."""
    max_tries: int = Field(default=3, ge=1, le=100)
    """Attempts that may end through the fleet's own fault before a job is dead-lettered."""

    @field_validator("home")
    @classmethod
    def _wherever_we_work(cls, given: Path) -> Path:
        return given.absolute()

    @field_validator("store")
    @classmethod
    def _bucket_or_folder(cls, given: str | None) -> str | None:
        if not given or given.startswith("/"):
            return given or None
        if not re.fullmatch(r"(?i)s3://[\w.-]+(/[^?#\s]*)?", given):
            raise ValueError("must be s3://BUCKET/PREFIX, or a folder's absolute path")
        return "s3" + given[2:]
