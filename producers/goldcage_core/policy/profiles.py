"""Profiles: the named grants that an action may ask for."""

import re
from typing import Annotated

from pydantic import AfterValidator, ConfigDict, Field, ValidationInfo, field_validator

from goldcage_core.contract.options import AnyCaseRisk, Name
from goldcage_core.explain import AnyCase, quote
from goldcage_core.policy import hosts as host_patterns
from goldcage_core.policy import variables
from goldcage_core.policy.packages import Manager
from goldcage_core.policy.tables import LIMITS, Number, Several, Table, Whole

_VARIABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_]{0,127}")
_HEADER = re.compile(r"[A-Za-z0-9_-]{1,128}")
_PART = r"\.?[A-Za-z0-9_\[][A-Za-z0-9_.+@-]{0,254}"
_TOOL = re.compile(rf"{_PART}|(/{_PART}){{1,32}}")
_FRAMING = {"host", "connection", "content-length", "transfer-encoding", "upgrade", "te", "trailer"}
_TAKEN = {"path", "home", "all_proxy", *map(str.lower, variables.ALL)}


def check_tool(name: str) -> str:
    if not _TOOL.fullmatch(name):
        raise ValueError(
            f"{quote(name)} is not a program; give one name or absolute path, such as 'sort'"
        )
    return name


def _secret_name(name: str) -> str:
    if not _VARIABLE.fullmatch(name):
        raise ValueError("a secret is named like a variable: letters, digits and _")
    if name.lower() in _TAKEN:
        raise ValueError("the sandbox needs that variable for itself; choose another name")
    return name


Hosts = Annotated[
    tuple[Annotated[str, AfterValidator(host_patterns.check_pattern)], ...],
    Several,
    Field(max_length=1000),
]
Tools = Annotated[
    tuple[Annotated[str, AfterValidator(check_tool)], ...], Several, Field(max_length=1000)
]


class Secret(Table):
    """Where a secret's value comes from, and where it may go. Never the value itself."""

    model_config = ConfigDict(validate_by_name=True)

    source: str = Field(alias="from")
    hosts: Hosts
    header: str = "Authorization"
    plain_http: bool = Field(default=False, strict=True)
    """Whether it may also travel without TLS."""

    @field_validator("source")
    @classmethod
    def _a_place(cls, source: str) -> str:
        # The text is never echoed: it might be the secret, pasted by mistake.
        scheme, _, place = (part.strip() for part in source.partition(":"))
        scheme = scheme.lower()
        if scheme not in ("env", "file", "aws") or not place or not place.isprintable():
            raise ValueError("say where the value is: env:NAME, file:/PATH or aws:SECRET_ID")
        if scheme == "env" and not _VARIABLE.fullmatch(place):
            raise ValueError("after env: comes a variable's name, without $")
        if scheme == "file" and not place.startswith("/"):
            raise ValueError("after file: comes an absolute path on the worker")
        return f"{scheme}:{place}"

    @field_validator("hosts")
    @classmethod
    def _somewhere(cls, hosts: tuple[str, ...]) -> tuple[str, ...]:
        if not hosts:
            raise ValueError("name the hosts that may be given this secret")
        return hosts

    @field_validator("header")
    @classmethod
    def _a_header(cls, header: str) -> str:
        if not _HEADER.fullmatch(header) or header.lower() in _FRAMING:
            raise ValueError("must be the name of a header for credentials, such as X-Api-Key")
        return header


class Profile(Table):
    """A named grant: an image, tools, hosts, packages, secrets, ceilings and a least risk."""

    min_risk: AnyCaseRisk | None = None
    """None is the risk that the action would have with no profile."""
    tenants: Annotated[tuple[Name, ...], Several] | None = None
    """None is every tenant."""
    image: Name | None = None
    tools: Tools | None = None
    """None is all that the image holds."""
    root: bool = Field(default=True, strict=True)
    """Whether an action may ask for another user than the usual one."""
    ports: bool | None = Field(default=None, strict=True)
    """Whether a session's ports may be reached. None is yes, unless it has secrets or tools."""
    hosts: Hosts = ()
    packages: Annotated[tuple[Annotated[Manager, AnyCase], ...], Several] = ()
    """The package managers whose indexes it may read."""
    secrets: dict[Annotated[str, AfterValidator(_secret_name)], Secret] = Field(
        default={}, max_length=100
    )
    max_egress_mb: Number = Field(default=1024, gt=0)
    """Both directions together, for one attempt."""
    max_connections: Whole = Field(default=1000, ge=1)
    """All that one attempt may open."""
    max_timeout: Number | None = Field(default=None, ge=0.001)
    max_memory_mb: Whole | None = Field(default=None, ge=16)
    max_cpus: Number | None = Field(default=None, ge=0.1)
    max_disk_mb: Whole | None = Field(default=None, ge=1)
    max_output: Whole | None = Field(default=None, ge=0)
    max_lifetime: Number | None = Field(default=None, ge=0)
    """Of a session, whose background processes outlast any step's timeout. Zero allows none."""

    @property
    def networked(self) -> bool:
        """Whether it lets an action reach anything outside its sandbox."""
        return bool(self.hosts or self.packages)

    @property
    def ceilings(self) -> dict[str, float]:
        """The ceilings that are set, by the name of the action's option."""
        found = {name: getattr(self, "max_" + name.removeprefix("max_")) for name in LIMITS}
        return {name: most for name, most in found.items() if most is not None}

    @field_validator("tools")
    @classmethod
    def _some_tool(cls, tools: tuple[str, ...] | None) -> tuple[str, ...] | None:
        if tools == ():
            raise ValueError("an empty list lets nothing run; name a program, or leave tools out")
        return tools and tuple(sorted(set(tools)))

    @field_validator("packages")
    @classmethod
    def _each_once(cls, packages: tuple[Manager, ...]) -> tuple[Manager, ...]:
        return tuple(sorted(set(packages)))

    @field_validator("secrets")
    @classmethod
    def _reachable(cls, secrets: dict[str, Secret], info: ValidationInfo) -> dict[str, Secret]:
        if "hosts" not in info.data:
            return secrets
        stray = [
            f"{host} (for {name})"
            for name, secret in secrets.items()
            for host in secret.hosts
            if not host_patterns.overlaps(info.data["hosts"], host)
        ]
        if stray:
            raise ValueError(f"the profile cannot reach {', '.join(stray)}; add to its hosts")
        return secrets
