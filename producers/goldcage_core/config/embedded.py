"""Where an embedded fleet keeps what its clients must find."""

import hashlib
import re
from pathlib import Path

DEV, BATCHES = "dev", "batches"
"""The durable fleets of a home, by their folders in it."""


def durable_name(home: Path, kind: str) -> str:
    """The same each time, so that waiting callers outlast a restart."""
    return hashlib.sha256(bytes(home.resolve() / kind)).hexdigest()[:12]


def socket_of(name: str) -> Path:
    # Not under GOLDCAGE_HOME, as a socket's path may be only 107 bytes long.
    return Path(f"/run/goldcage-{name}.sock")


def name_in(url: str) -> str | None:
    """The name of the embedded fleet whose socket this is, if it is one."""
    found = re.fullmatch(r"unix://(?:/var)?/run/goldcage-([0-9a-f]{12})\.sock(\?.*)?", url)
    return found[1] if found else None


def store_note(name: str) -> Path:
    """The file that names a running fleet's store, for clients that know only its socket."""
    return socket_of(name).with_suffix(".store")


def stores_in(home: Path) -> Path:
    """The folder that holds each fleet's default store."""
    return home.resolve() / "stores"
