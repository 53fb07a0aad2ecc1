"""The file that lists an image's apt and pip packages."""

import re
from pathlib import Path
from typing import Annotated

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError, field_validator

from goldcage_core.config.settings import lower_keys, read_toml
from goldcage_core.errors import ConfigError
from goldcage_core.explain import explain, quote
from goldcage_workers.guest.preload import VARIABLE as PRELOAD

VERSION = 1
MAX_ENTRIES = 1000
MAX_LENGTH = 4096

# To apt, a name that ends in a hyphen means "remove it".
_DEBIAN = re.compile(r"[a-z0-9][a-z0-9+.-]*[a-z0-9+](=[0-9][A-Za-z0-9.+~:-]*)?")
_VARIABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_ARCHIVES = (".whl", ".zip", ".tar", ".gz", ".tgz", ".bz2", ".tbz", ".xz", ".txz", ".lz", ".lzma")


def _debian_package(text: str) -> str:
    name, sign, version = (part.strip() for part in text.partition("="))
    package = name.lower() + sign + version
    if not _DEBIAN.fullmatch(package):
        raise ValueError(f"{quote(text)} is not a Debian package; write one name or name=version")
    return package


def _python_package(text: str) -> str:
    try:
        wanted = Requirement(text.strip())
    except (InvalidRequirement, RecursionError):
        # Not echoed if it is an address, which may hold a password.
        shown = "an address" if "://" in text else quote(text)
        raise ValueError(
            f"{shown} is not a Python package; write one as pandas or pandas==2.2.3"
        ) from None
    if wanted.url or wanted.name.lower().endswith(_ARCHIVES):
        raise ValueError(
            f"{quote(wanted.name)} must be given by name, not as an address or a file; "
            "set its index or folder in the host's pip configuration"
        )
    wanted.name = canonicalize_name(wanted.name)
    return str(wanted)


def _module(text: str) -> str:
    if not all(part.isidentifier() for part in text.strip().split(".")):
        raise ValueError(f"{quote(text)} is not a Python module; write one as matplotlib.pyplot")
    return text.strip()


def shipped() -> dict[str, Path]:
    """Returns the image files that come with Goldcage, by the names of their images."""
    return {path.stem: path for path in sorted(Path(__file__).with_name("shipped").glob("*.toml"))}


_Text = Annotated[str, Field(max_length=MAX_LENGTH)]


class Recipe(BaseModel):
    """An image file: the apt and pip packages to add to the base image."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    version: int = VERSION
    apt: list[Annotated[_Text, AfterValidator(_debian_package)]] = Field([], max_length=MAX_ENTRIES)
    pip: list[Annotated[_Text, AfterValidator(_python_package)]] = Field([], max_length=MAX_ENTRIES)
    env: dict[str, _Text] = Field({}, max_length=MAX_ENTRIES)
    warm: list[Annotated[_Text, AfterValidator(_module)]] = Field([], max_length=MAX_ENTRIES)
    """Python modules to import once, for the caches that they leave in the home folder."""
    preload: list[Annotated[_Text, AfterValidator(_module)]] = Field([], max_length=MAX_ENTRIES)
    """Python modules that a Python action, and a session's Python, start with."""

    @property
    def variables(self) -> dict[str, str]:
        return self.env | ({PRELOAD: ",".join(self.preload)} if self.preload else {})

    @classmethod
    def load(cls, path: Path) -> "Recipe":
        table = lower_keys(read_toml(path))
        if str(table.get("version", VERSION)).strip() != str(VERSION):
            raise ConfigError(
                f"{path}: version {quote(table['version'])} is unknown; "
                f"write version = {VERSION}, or upgrade Goldcage"
            )
        try:
            recipe = cls.model_validate(table)
        except ValidationError as error:
            field, fault = explain(error, cls.model_fields)
            where = re.sub(r"\.(\d+)$", lambda found: f", entry {int(found[1]) + 1}", field)
            raise ConfigError(f"{path}: {where}: {fault}") from None
        if not (recipe.apt or recipe.pip or recipe.env or recipe.preload):
            raise ConfigError(f'{path} lists nothing; add a line such as pip = ["pandas"]')
        return recipe

    @field_validator("apt", "pip")
    @classmethod
    def _in_order(cls, packages: list[str]) -> list[str]:
        return sorted(set(packages))

    @field_validator("preload")
    @classmethod
    def _short(cls, modules: list[str]) -> list[str]:
        if len(",".join(modules := list(dict.fromkeys(modules)))) > MAX_LENGTH:
            raise ValueError(f"the names are over {MAX_LENGTH:,} characters in all; list fewer")
        return modules

    @field_validator("env")
    @classmethod
    def _usable(cls, env: dict[str, str]) -> dict[str, str]:
        for name, value in env.items():
            if not _VARIABLE.fullmatch(name):
                raise ValueError(f"{quote(name)} cannot name a variable; use letters, digits and _")
            if name == PRELOAD:
                raise ValueError(f'{name} comes from `preload`; write preload = ["pandas"]')
            if "\0" in value:
                raise ValueError(f"the value of {name} holds a NUL; take it out")
        return dict(sorted(env.items()))
