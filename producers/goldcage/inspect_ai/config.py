"""An evaluation's choice of sandbox, from a TOML file, a dict or a Dockerfile."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Self

from inspect_ai.util import is_dockerfile
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from goldcage_core.config.settings import lower_keys, read_toml
from goldcage_core.contract.options import DAY, AnyCaseRisk, Name, Number, Whole
from goldcage_core.contract.session import SessionOptions
from goldcage_core.errors import ConfigError, InvalidAction
from goldcage_core.explain import explain

FILE, DOCKERFILE = "goldcage.toml", "Dockerfile"
IDLE, LIFETIME = 3600, DAY
"""Of a sample's session, unless the configuration or the profile says otherwise."""


def _as_typed(value: object) -> object:
    """Refuses a value that lost its spelling.

    Unquoted, the version 3.10 arrives as the number 3.1.
    """
    if isinstance(value, bool | float):
        raise ValueError("must be text; put it in quotes")
    return value


_AsTyped = BeforeValidator(_as_typed)


class Config(BaseModel):
    """The sandbox that an evaluation asks for.

    Inspect writes it into the evaluation's log, so it holds no URL and no key. It is read back from
    there, so what was not given is None, and is never written as its default.
    """

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True
    )

    risk: AnyCaseRisk | None = None
    image: Annotated[Name, _AsTyped] | None = None
    dockerfile: str | None = None
    """Built for this run, with its folder as the context, unless there is an `image`."""
    profile: Annotated[Name, _AsTyped] | None = None
    build_profile: Annotated[Name, _AsTyped] | None = None
    """For the build, if that is not to have the samples' `profile`."""
    user: str | None = None
    cwd: str | None = None
    memory_mb: Whole | None = Field(default=None, ge=16, le=1024 * 1024)
    cpus: Number | None = Field(default=None, ge=0.1, le=32)
    disk_mb: Whole | None = Field(default=None, ge=1, le=1024 * 1024)
    env: dict[str, Annotated[str, _AsTyped]] = Field(default={}, repr=False)
    idle: Number | None = Field(default=None, ge=1, le=DAY)
    lifetime: Number | None = Field(default=None, ge=1, le=DAY)
    timeout: Number = Field(default=3600, ge=0.001, le=DAY)
    """For a command that Inspect gives none."""
    tenant: Annotated[Name, _AsTyped] = "default"

    def __hash__(self) -> int:
        """Hashes the configuration, as Inspect keys its set-ups by it."""
        return hash((self.risk, self.image, self.dockerfile, self.profile, self.memory_mb))

    def session(self) -> dict[str, Any]:
        ours = {"timeout", "tenant", "dockerfile", "build_profile"}
        return self.model_dump(exclude=ours, exclude_none=True)

    @classmethod
    def of(cls, given: BaseModel | Mapping[str, Any] | str | None) -> Self:
        if isinstance(given, cls):
            return given
        if isinstance(given, BaseModel) or str(given).lower().endswith((".yaml", ".yml")):
            raise ConfigError(
                f"the goldcage sandbox takes a Dockerfile or a TOML file, such as {FILE}, and not "
                "Docker's Compose files, as a sample has one sandbox; name its Dockerfile instead"
            )
        if is_dockerfile(given):
            beside = [each for each in (Path(given).with_name(FILE), Path(FILE)) if each.exists()]
            rest = cls.of(str(beside[0])) if beside else cls()
            return rest.model_copy(update={"dockerfile": str(Path(given).resolve())})
        where = given if isinstance(given, str) else "the goldcage sandbox's configuration"
        values = read_toml(Path(given)) if isinstance(given, str) else dict(given or {})
        try:
            config = cls.model_validate(lower_keys(values))
            SessionOptions.of(**config.session())  # Or it would be each sample that failed.
        except ValidationError as error:
            raise ConfigError(": ".join([where, *explain(error, cls.model_fields)])) from None
        except InvalidAction as error:
            raise ConfigError(f"{where}: {error}") from None
        if config.dockerfile:
            folder = Path(given).parent if isinstance(given, str) else Path()
            path = (folder / config.dockerfile).resolve()
            return config.model_copy(update={"dockerfile": str(path)})
        return config
