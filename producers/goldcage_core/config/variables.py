"""The `GOLDCAGE_*` variables. One that nothing reads is refused, as a misspelt key is."""

import difflib
import os
import re
from collections.abc import Collection, Mapping

from goldcage_core.errors import ConfigError

PREFIX = "GOLDCAGE_"
CONFIG = "GOLDCAGE_CONFIG"

_FOR_TESTS = re.compile(r"GOLDCAGE_(TEST|LAB)(_.*)?")
# Kubernetes sets these in every pod, for each service whose name starts with "goldcage".
_SERVICE_LINK = re.compile(r".*_(SERVICE_HOST|SERVICE_PORT(_.+)?|PORT_[0-9]+_(TCP|UDP|SCTP)(_.+)?)")
_SERVICE_ADDRESS = ("tcp://", "udp://", "sctp://")


def read(known: Mapping[str, str], table: str, tables: Collection[str]) -> dict[str, str]:
    """Gives the values that variables set, by setting. `known` has the setting of each variable.

    Raises `ConfigError` for one that is unknown, unless it is another table's to judge.
    """
    found = {}
    for name, value in _ours().items():
        if name in known:
            found[known[name]] = value
        elif name != CONFIG and _table_of(name, tables) == table:
            raise ConfigError(f"{name} is not a setting; {_mend(name, [*known, CONFIG], tables)}")
    return found


def _ours() -> dict[str, str]:
    return {
        name: value
        for name in os.environ
        if name.upper().startswith(PREFIX)
        and (value := os.environ.get(name, "").strip())
        and not _FOR_TESTS.fullmatch(name)
        and not _SERVICE_LINK.fullmatch(name)
        and not (name.endswith("_PORT") and value.startswith(_SERVICE_ADDRESS))
    }


def _table_of(name: str, tables: Collection[str]) -> str:
    return next((each for each in tables if name.startswith(f"{PREFIX}{each.upper()}_")), "")


def _mend(name: str, known: Collection[str], tables: Collection[str]) -> str:
    bare = name.upper().removeprefix(PREFIX)
    names = [each.removeprefix(PREFIX) for each in known]
    first, _, rest = bare.partition("_")
    if rest and first.lower() not in tables:
        names += (f"{table.upper()}_{rest}" for table in _close(first.lower(), tables))
    if close := _close(bare, names):
        return f"did you mean {PREFIX}{close[0]}?"
    return "unset it, or correct its name: `name` under `[table]` is GOLDCAGE_TABLE_NAME"


def _close(word: str, choices: Collection[str]) -> list[str]:
    return difflib.get_close_matches(word, choices, n=1, cutoff=0.7)
