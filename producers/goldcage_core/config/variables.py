"""The `GOLDCAGE_*` variables. One that is a slip for a setting is refused, as a misspelt key is.

Any other is left alone: users have variables of their own by such names, and so has Kubernetes.
"""

import difflib
import functools
import os
from collections.abc import Collection, Mapping

from goldcage_core.errors import ConfigError

PREFIX = "GOLDCAGE_"
CONFIG = "GOLDCAGE_CONFIG"

# Kubernetes gives every pod a NAME_PORT of this form for each service, such as goldcage-worker.
_SERVICE_ADDRESS = ("tcp://", "udp://", "sctp://")
_SUFFIXES = ("_FILE", "_PATH", "_DIR", "_URL", "_SECONDS")
_PROCESSES = ("WORKER_", "CONTROL_", "GATEWAY_")
# The lack of one of these is a clear error in itself.
_PLAINLY_MISSED = ("GOLDCAGE_KEY", "GOLDCAGE_URL", "GOLDCAGE_REDIS_URL")
_USERS_OWN = {"GOLDCAGE_CONFIG_DIR"}  # Ours names a file, so this cannot be meant for it.


def read(
    known: Mapping[str, str], table: str, tables: Collection[str], given: Collection[str]
) -> dict[str, str]:
    """Gives the values that variables set, by setting. `known` has the setting of each variable.

    Raises `ConfigError` for one that seems meant for a setting which is then left unset. Those in
    `given` have a value from elsewhere.
    """
    ours = {
        name: value
        for name in os.environ
        if name.upper().startswith(PREFIX)
        and (value := os.environ.get(name, "").strip())
        and not (name.endswith("_PORT") and value.startswith(_SERVICE_ADDRESS))
    }
    names = (*known, CONFIG)
    settled = {*ours, *_PLAINLY_MISSED, *(name for name in known if known[name] in given)}
    for name in ours.keys() - names - _USERS_OWN:
        if (meant := _meant(name, names, table, tuple(tables))) and meant not in settled:
            raise ConfigError(f"{name} is not a setting; did you mean {meant}?")
    return {known[name]: value for name, value in ours.items() if name in known}


@functools.cache  # Settings are read for each attempt, and comparing names is slow.
def _meant(name: str, known: tuple[str, ...], table: str, tables: tuple[str, ...]) -> str | None:
    """The variable of this table that `name` is a slip for, if any."""
    setting, start = name.upper().removeprefix(PREFIX), PREFIX
    if table:
        first, _, setting = setting.partition("_")
        if _closest(first.lower(), tables) != table:
            return None
        start += f"{table.upper()}_"
    settings = [each.removeprefix(start) for each in known if each.startswith(start)]
    stems = [*map(setting.removesuffix, _SUFFIXES), *map(setting.removeprefix, _PROCESSES)]
    found = next((stem for stem in stems if stem in settings), None) or _closest(setting, settings)
    return found and start + found


def _closest(word: str, choices: Collection[str]) -> str | None:
    return next(iter(difflib.get_close_matches(word, choices, n=1, cutoff=0.8)), None)
