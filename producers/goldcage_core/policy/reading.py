"""Reads a policy file, and finds every mistake in it with its line."""

import re
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from goldcage_core.config.text_files import as_text, read_bytes
from goldcage_core.errors import ConfigError
from goldcage_core.explain import describe, nearest, quote, toml_fault
from goldcage_core.policy.lines import Lines, Place
from goldcage_core.policy.policy import Policy
from goldcage_core.policy.profiles import Profile, Secret
from goldcage_core.policy.rules import Above, Rule
from goldcage_core.policy.tables import Table
from goldcage_core.policy.tenants import Allowance

MAX_KEY_PARTS = 32

_DEEP_KEY = re.compile(
    rf"""^[ \t\[]*+(?:(?:[\w-]++|"[^"\n]*+"|'[^'\n]*+')[ \t]*+\.[ \t]*+){{{MAX_KEY_PARTS}}}""",
    re.MULTILINE,
)
_WANTED = {
    "tuple_type": "must be a list",
    "dict_type": "must be a table",
    "model_type": "must be a table",
    "string_type": "must be text, in quotes",
    "int_type": "must be a whole number, without quotes",
    "float_type": "must be a number, without quotes",
    "bool_type": "must be true or false, without quotes",
    "missing": "is missing",
}


@dataclass(frozen=True)
class Finding:
    """A mistake or a warning, with its place in the policy file."""

    line: int
    field: str
    message: str

    def at(self, path: Path) -> str:
        return ": ".join(filter(None, (f"{path}:{self.line}", self.field, self.message)))


@dataclass(frozen=True)
class Reading:
    """What came of reading a policy file: the policy, or its mistakes."""

    policy: Policy | None
    """None if there is any mistake."""
    mistakes: list[Finding]
    text: str = ""


def load_policy(path: Path | None) -> Policy:
    """The policy in `path`, or the default one. `ConfigError` names the first mistake."""
    return Policy() if path is None else sound(read(read_bytes(path)), path)


def sound(reading: Reading, path: Path) -> Policy:
    if reading.policy is None:
        others = len(reading.mistakes) - 1
        more = f" (`goldcage policy check` lists {others} more)" if others else ""
        raise ConfigError(reading.mistakes[0].at(path) + more)
    return reading.policy


def read(raw: bytes) -> Reading:
    try:
        text = as_text(raw)
        # tomllib takes quadratic time and memory over a long dotted key.
        if deep := _DEEP_KEY.search(text):
            return _unreadable(text.count("\n", 0, deep.start()) + 1, "nested too deeply")
        return _validate(tomllib.loads(text), text)
    except UnicodeDecodeError as error:
        return _unreadable(raw.count(b"\n", 0, error.start) + 1, "not UTF-8; save it as UTF-8")
    except RecursionError:
        return _unreadable(1, "nested too deeply")
    except ValueError as error:
        line, hint = toml_fault(text, error)
        if re.match(r"(?i)\s*\[\s*tenants\s*\.\s*\*", text.split("\n")[line - 1]):
            hint = '; write [tenants."*"], with the quotes'
        return _unreadable(line, f"not valid TOML: {error}{hint}")


def findings(text: str, faults: list[tuple[Place, str]]) -> list[Finding]:
    """The faults with their lines, in the file's order."""
    if not faults:
        return []
    lines = Lines(text)
    found = [Finding(lines.of(place), _field(place), message) for place, message in faults]
    return sorted(found, key=lambda each: each.line)


def _unreadable(line: int, message: str) -> Reading:
    return Reading(None, [Finding(line, "", message)])


def _validate(table: dict[str, Any], text: str) -> Reading:
    faults: list[tuple[Place, str]] = []
    table = _fold(table, (), faults)
    policy = None
    try:
        policy = Policy.model_validate(table, by_name=False)
    except ValidationError as error:
        for fault in error.errors(include_url=False):
            place = tuple(part for part in fault["loc"] if part != "[key]")
            faults.append((place, _describe(fault, place)))
    faults += _unknown_profiles(table)
    return Reading(None if faults else policy, findings(text, faults), text)


def _model_at(place: Place) -> type[Table] | None:
    match place:
        case ():
            return Policy
        case ("profiles", _):
            return Profile
        case ("profiles", _, "secrets", _):
            return Secret
        case ("rules", int()):
            return Rule
        case ("rules", int(), "above"):
            return Above
        case ("tenants", _):
            return Allowance
    return None


def _fold(value: Any, place: Place, faults: list[tuple[Place, str]]) -> Any:
    """Puts our own keys in lower case, and leaves the operator's names as they are."""
    if isinstance(value, list):
        return [_fold(item, (*place, index), faults) for index, item in enumerate(value)]
    if not isinstance(value, dict):
        return value
    folded = {}
    for written, item in value.items():
        key = written.lower() if _model_at(place) else written
        if key in folded:
            faults.append(((*place, key), "is set twice, in different letter case; keep one"))
        folded[key] = _fold(item, (*place, key), faults)
    return folded


def _unknown_profiles(table: dict[str, Any]) -> Iterator[tuple[Place, str]]:
    """Finds rules that name no known profile.

    A rule about a misspelt profile would silently never apply.
    """
    profiles, rules = table.get("profiles", {}), table.get("rules")
    if not (isinstance(profiles, dict) and isinstance(rules, list)):
        return
    for number, rule in enumerate(rules):
        named = rule.get("profiles") if isinstance(rule, dict) else None
        for index, name in enumerate(named if isinstance(named, list) else [named]):
            if isinstance(name, str) and name not in profiles:
                message = f"there is no profile {quote(name)}; {nearest(name, profiles)}"
                yield ("rules", number, "profiles", index), message


def _describe(fault: ErrorDetails, place: Place) -> str:
    kind = fault["type"]
    if kind == "extra_forbidden" and (model := _model_at(place[:-1])):
        known = [field.alias or name for name, field in model.model_fields.items()]
        if place[-1] in Policy.model_fields:
            return "belongs at the top of the file, before any table"
        return describe(fault, known)
    if kind == "model_type" and _model_at(place) is Secret:
        return 'never holds the value; write { from = "env:NAME", hosts = ["api.example.com"] }'
    if kind == "model_type" and _model_at(place) is Allowance:
        return 'must be a table; put settings under [tenants."*"], or under [tenants.NAME]'
    if place == ("rules",) and kind == "tuple_type":
        return "begin each rule with [[rules]], in double brackets"
    return _WANTED.get(kind) or describe(fault)


def _field(place: Place) -> str:
    """Names a place in the file.

    Rules are counted from 1, as in a decision's reasons. Other lists need no count.
    """
    parts = [
        str(part + 1) if isinstance(part, int) else _key(part)
        for depth, part in enumerate(place)
        if isinstance(part, str) or depth == 1
    ]
    return ".".join(parts)


def _key(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z0-9_-]{1,128}", name) else quote(name)
