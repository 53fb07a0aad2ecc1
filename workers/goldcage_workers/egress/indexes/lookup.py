"""Gives each package manager's source, and keeps it a while, as asking takes up to a second."""

import logging
import threading
import time
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from goldcage_core.policy.packages import Manager
from goldcage_workers.egress.indexes import apt, npm, pip
from goldcage_workers.egress.indexes.source import Absent, Source
from goldcage_workers.guest.network import ANY_RELEASE

log = logging.getLogger(__name__)

KEPT_SECONDS = 300
SETTINGS = {"apt": "apt_sources", "npm": "npm_registry", "pip": "pip_indexes"}


@dataclass(frozen=True)
class Named:
    """What the operator named in place of the host's own indexes."""

    pip: tuple[str, ...]
    npm: str | None
    apt: Path | None


@dataclass(frozen=True, kw_only=True)
class Missing:
    """Stands for the source of a manager that has none, so that only its use fails."""

    host: str
    """A name that cannot exist. A request for it is refused with `why`."""
    why: str
    files: dict[str, bytes]


_kept: dict[tuple[Manager, Named], tuple[float, Source | Missing]] = {}
_asking: dict[Manager, threading.Lock] = defaultdict(threading.Lock)


def source_of(manager: Manager, named: Named) -> Source | Missing:
    with _asking[manager]:
        until, found = _kept.get((manager, named), (0, None))
        if found is None or until < time.monotonic():
            found = _find(manager, named)
            _kept[manager, named] = time.monotonic() + KEPT_SECONDS, found
        return found


def _find(manager: Manager, named: Named) -> Source | Missing:
    try:
        if manager == "pip":
            return pip.find(named.pip)
        return npm.find(named.npm) if manager == "npm" else apt.find(named.apt)
    except Absent as cause:
        why = f"{cause}; mend that, or set the worker's [egress] {SETTINGS[manager]}"
    log.warning("no package index", extra={"cause": why})
    host = f"no-{manager}-index.invalid"
    url = f"http://{host}/"
    files = {
        "apt": apt.configuration([(ANY_RELEASE, f"deb {url} ./")]),
        "npm": npm.configuration({"registry": url}),
        "pip": pip.configuration([url]),
    }
    return Missing(host=host, why=why, files=files[manager])
