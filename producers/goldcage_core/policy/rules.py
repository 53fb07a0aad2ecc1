"""Rules: each raises the risk of the actions that it matches, or denies them."""

import unicodedata
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Self

from pydantic import AfterValidator, BeforeValidator, Field, field_validator, model_validator

from goldcage_core.contract.action import Kind
from goldcage_core.contract.options import AnyCaseRisk, Name, Options
from goldcage_core.contract.status import Risk
from goldcage_core.explain import AnyCase
from goldcage_core.policy import phrases
from goldcage_core.policy.profiles import Profile
from goldcage_core.policy.tables import Number, Several, Table

MAX_PHRASES = 200
STEP_KINDS = frozenset(("python", "shell", "command"))


def _words(text: str) -> str:
    if not text.strip():
        raise ValueError("must not be blank")
    # Pasted text brings no-break spaces and split accents, which would silently never match.
    return unicodedata.normalize("NFC", text).replace("\xa0", " ")


def _folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text).strip().casefold()


def _label(text: str) -> str:
    name, equals, value = map(_folded, text.partition("="))
    return _words(name) + equals + value


def _label_table(value: object) -> object:
    """Lets labels be written as an action writes them, too."""
    if isinstance(value, dict) and all(isinstance(each, str) for each in value.values()):
        return [f"{name}={each}" for name, each in value.items()]
    return value


_Words = Annotated[str, Field(max_length=256), AfterValidator(_words)]
_Names = Annotated[tuple[Name, ...], Several]


@dataclass(frozen=True, kw_only=True)
class Request:
    """What a rule can see of an action, or of the session that an operation is for."""

    options: Options
    kinds: frozenset[str]
    """An action's one kind. An operation stands for all that its session could run."""
    limits: tuple[str, ...]
    """The names of the limits that it has."""
    tenant: str
    image: str
    profile: Profile
    texts: tuple[bytes, ...]
    sought: set[str]

    @cached_property
    def found(self) -> set[str]:
        """The sought phrases that the action holds. Its text is read once, and only if asked."""
        return {each for text in self.texts for each in phrases.find(self.sought, text)}


class Above(Table):
    """A rule's condition that an action asks for more than one of these limits."""

    timeout: Number | None = None
    memory_mb: Number | None = None
    cpus: Number | None = None
    disk_mb: Number | None = None
    max_output: Number | None = None

    def passed_by(self, request: Request) -> bool:
        return any(
            (most := getattr(self, name)) is not None and getattr(request.options, name) > most
            for name in request.limits
        )


class Rule(Table):
    """A rule of the policy, which denies the actions that it matches or raises their risk.

    Matches when all of its conditions hold. A list holds when any of its items does.
    """

    name: _Words | None = None
    min_risk: AnyCaseRisk | None = None
    deny: bool = False

    kinds: Annotated[tuple[Annotated[Kind, AnyCase], ...], Several] | None = None
    tenants: _Names | None = None
    profiles: _Names | None = None
    images: _Names | None = None
    network: bool | None = None
    secrets: bool | None = None
    above: Above | None = None
    labels: (
        Annotated[
            tuple[Annotated[str, AfterValidator(_label)], ...],
            Several,
            BeforeValidator(_label_table),
        ]
        | None
    ) = None
    text: Annotated[tuple[_Words, ...], Several] | None = None

    def conditions(self) -> dict[str, object]:
        return self.model_dump(mode="json", exclude={"name", "min_risk", "deny"}, exclude_none=True)

    def matches(self, request: Request) -> bool:
        options = request.options
        return (
            (self.kinds is None or request.kinds.issubset(self.kinds))
            and (self.tenants is None or request.tenant in self.tenants)
            and (self.profiles is None or options.profile in self.profiles)
            and (self.images is None or request.image in self.images)
            and self.network in (None, request.profile.networked)
            and self.secrets in (None, bool(request.profile.secrets))
            and (self.above is None or self.above.passed_by(request))
            and (self.labels is None or not _labels(options).isdisjoint(self.labels))
            and (self.text is None or not request.found.isdisjoint(self.text))
        )

    @field_validator("kinds", "tenants", "profiles", "images", "above", "labels", "text")
    @classmethod
    def _can_match(cls, value: object) -> object:
        if value in ((), Above()):
            raise ValueError("is empty, so the rule could never match; fill it or leave it out")
        return value

    @field_validator("min_risk")
    @classmethod
    def _raises(cls, risk: Risk | None) -> Risk | None:
        if risk == Risk.LOW:
            raise ValueError("a rule never lowers a risk; only a profile can grant low")
        return risk

    @model_validator(mode="after")
    def _whole(self) -> Self:
        if self.deny == (self.min_risk is not None):
            raise ValueError("give a rule either min_risk or deny = true")
        if not self.conditions():
            raise ValueError("the rule would match every action; give it a condition")
        return self


def _labels(options: Options) -> set[str]:
    """Each label as its name, and as name=value."""
    pairs = [(_folded(name), _folded(value)) for name, value in options.labels.items()]
    return {spelling for name, value in pairs for spelling in (name, f"{name}={value}")}
